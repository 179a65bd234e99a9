import type { SQSEvent } from 'aws-lambda';
import { handleQueueEvent } from '../lib/api/queue-events.js';
import { pushSettingsFromEnvironment, serviceFromEnvironment } from '../lib/service/deployment.js';
import { createPusher } from '../lib/service/pusher.js';

const service = serviceFromEnvironment();
const { issuer, exceptions } = pushSettingsFromEnvironment();
const pusher = createPusher(service, { issuer, guard: { exceptions } });

export const handler = (event: SQSEvent) => handleQueueEvent(service, event, pusher.handle);
