import { DynamoDBClient } from '@aws-sdk/client-dynamodb';
import { SQSClient } from '@aws-sdk/client-sqs';
import type { Buckets } from '../buckets.js';
import type { Objects } from '../objects.js';

export interface AwsClients {
  dynamodb: DynamoDBClient;
  sqs: SQSClient;
  /** S3's client is slow to load, and most deployments never need it. */
  openObjects(): Promise<Objects & Buckets>;
}

const TIMEOUTS = { connectMs: 2000, replyMs: 5000, idleMs: 30_000 };
/** S3 replies only once it has all of an upload, which can be 12 MB. */
const UPLOAD_MS = 20_000;

/** Without these timeouts, a stalled connection would hang until the caller's deadline, and never be retried. */
export function requestHandlerOptions({ connectMs, replyMs, idleMs } = TIMEOUTS) {
  // Lambda drops idle connections without telling either end, and each dead one in the pool would use up an attempt.
  const agent = { timeout: idleMs };
  return {
    connectionTimeout: connectMs,
    requestTimeout: replyMs,
    throwOnRequestTimeout: true,
    // `requestTimeout` ends when the headers arrive. This covers the body.
    socketTimeout: replyMs,
    httpAgent: agent,
    httpsAgent: agent,
  };
}

/** Clients that take their region and credentials from the usual chain. */
export function awsClients(timeouts = TIMEOUTS): AwsClients {
  const requestHandler = requestHandlerOptions(timeouts);
  let objects: Promise<Objects & Buckets> | undefined;
  const loadObjects = async () => {
    const { S3Objects } = await import('./objects.js');
    return new S3Objects({ requestHandler: { ...requestHandler, requestTimeout: UPLOAD_MS } });
  };
  // Nothing changes a client's settings later, so the SDK need not work them out again for each call.
  const caching = { cacheMiddleware: true, cacheEndpoints: true };
  return {
    openObjects: () => (objects ??= loadObjects()),
    dynamodb: new DynamoDBClient({ requestHandler, ...caching }),
    sqs: new SQSClient({ requestHandler, ...caching, useQueueUrlAsEndpoint: false }),
  };
}
