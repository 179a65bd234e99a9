import type { SQSEvent } from 'aws-lambda';
import { handleQueueEvent } from '../lib/api/queue-events.js';
import { deploymentName, serviceFromEnvironment } from '../lib/service/deployment.js';
import { type MaintenanceWakeUp, sweep, visitBacklog } from '../lib/service/maintenance.js';
import { measureBacklog, requestMeasurements } from '../lib/service/metrics.js';

const service = serviceFromEnvironment();

const handleWakeUp = (wakeUp: MaintenanceWakeUp) =>
  'measure' in wakeUp ? measureBacklog(service, wakeUp.measure, deploymentName()) : visitBacklog(service, wakeUp);

export function handler(event: SQSEvent | { task?: 'measure' }) {
  if ('Records' in event) return handleQueueEvent(service, event, handleWakeUp);
  return event.task === 'measure' ? requestMeasurements(service) : sweep(service);
}
