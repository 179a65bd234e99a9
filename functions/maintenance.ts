import type { ScheduledEvent, SQSEvent } from 'aws-lambda';
import { handleQueueEvent } from '../lib/api/queue-events.js';
import { serviceFromEnvironment } from '../lib/service/deployment.js';
import { sweep, type Visit, visitBacklog } from '../lib/service/maintenance.js';

const service = serviceFromEnvironment();

export const handler = (event: SQSEvent | ScheduledEvent) =>
  'Records' in event
    ? handleQueueEvent<Visit>(service, event, (visit) => visitBacklog(service, visit))
    : sweep(service);
