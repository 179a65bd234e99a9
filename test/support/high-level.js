import { EventEmitter, once } from 'node:events';
import { PubSub } from '@google-cloud/pubsub';
import { onTestFinished, vi } from 'vitest';

/** The client that most programs use, told nothing but PUBSUB_EMULATOR_HOST. */
export function highLevelClient(port) {
  vi.stubEnv('PUBSUB_EMULATOR_HOST', `127.0.0.1:${port}`);
  const pubsub = new PubSub();
  vi.unstubAllEnvs();
  onTestFinished(() => pubsub.close());
  return pubsub;
}

/** Listens to a subscription, acking unless given a handler. */
export function subscribe(subscription, handle = (message) => message.ack()) {
  const events = new EventEmitter();
  const messages = [];
  subscription.on('error', (error) => events.emit('error', error));
  subscription.on('message', (message) => {
    messages.push(message);
    handle(message);
    events.emit('message');
  });
  onTestFinished(() => subscription.close());
  return {
    messages,
    texts: () => messages.map(({ data }) => data.toString()),
    async until(condition) {
      while (!condition()) await once(events, 'message');
    },
    count(count) {
      return this.until(() => messages.length >= count);
    },
  };
}
