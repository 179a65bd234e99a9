import { EventEmitter } from 'node:events';
import { buildApp } from 'fauxqs';
import { SECOND_MS, systemClock, withTimeLimit } from '../../../lib/util/clock.js';

/** As fauxqs names it. */
export const queueUrlOf = (name) => `http://sqs.us-east-1.localhost:80/000000000000/${name}`;

async function injectInto(app, action, input) {
  const headers = { 'content-type': 'application/x-amz-json-1.0', 'x-amz-target': `AmazonSQS.${action}` };
  const reply = await app.inject({ method: 'POST', url: '/', headers, payload: JSON.stringify(input) });
  return { statusCode: reply.statusCode, body: reply.json() };
}

async function startApp(queueNames) {
  const app = buildApp({ logger: false });
  // Longer than any push run, so that a wake-up is not handed out again while it is being handled.
  const Attributes = { VisibilityTimeout: '900' };
  for (const QueueName of queueNames) await injectInto(app, 'CreateQueue', { QueueName, Attributes });
  return app;
}

/**
 * SQS on fauxqs, with no port. It starts at its first call, which many tests never make.
 * Long polls wait here, because fauxqs's cannot be aborted and tick 50 times a second.
 */
export function openSqs(queueNames = []) {
  let starting;
  const arrivals = new EventEmitter();

  async function inject(action, input) {
    starting ??= startApp(queueNames);
    return injectInto(await starting, action, input);
  }

  /** May answer empty when a message was there a moment ago, as SQS may. */
  function longPoll(input, signal) {
    return withTimeLimit(systemClock, (input.WaitTimeSeconds ?? 0) * SECOND_MS, signal, async (limit) => {
      const queue = input.QueueUrl ?? '';
      const arrived = new Promise((resolve) => {
        arrivals.on(queue, resolve);
        limit.addEventListener('abort', () => {
          arrivals.off(queue, resolve);
          resolve();
        });
      });
      const receive = () => inject('ReceiveMessage', { ...input, WaitTimeSeconds: 0 });
      const reply = await receive();
      if (reply.body.Messages || limit.aborted) return reply;
      await arrived;
      return limit.aborted ? reply : receive();
    });
  }

  return {
    async call(action, input, signal) {
      if (action === 'ReceiveMessage' && input.WaitTimeSeconds) return longPoll(input, signal);
      const reply = await inject(action, input);
      for (const delaySeconds of new Set(input.Entries?.map((entry) => entry.DelaySeconds ?? 0))) {
        const announce = () => arrivals.emit(input.QueueUrl ?? '');
        // A timer may fire a moment before the queue's own clock agrees.
        if (delaySeconds > 0) setTimeout(announce, delaySeconds * SECOND_MS + 10).unref();
        else announce();
      }
      return reply;
    },
    close: async () => (await starting)?.close(),
  };
}
