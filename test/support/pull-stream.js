import { EventEmitter, once } from 'node:events';
import { onTestFinished } from 'vitest';

/** A StreamingPull call through Google's generated client, with its responses kept for the test to await. */
export class PullStream {
  responses = [];
  /** Received, and not yet taken. */
  waiting = [];
  #events = new EventEmitter();
  #status;

  constructor(subscriber, firstRequest) {
    this.call = subscriber.streamingPull();
    this.call.on('data', (response) => {
      this.responses.push(response);
      this.waiting.push(...response.receivedMessages);
      this.#events.emit('change');
    });
    this.ended = new Promise((resolve) => {
      const finish = (status) => {
        this.#status ??= status;
        this.#events.emit('change');
        resolve(status);
      };
      this.call.on('error', finish).on('status', finish);
    });
    this.write(firstRequest);
    onTestFinished(() => this.call.cancel());
  }

  write(request) {
    this.call.write(request);
  }

  async until(condition) {
    while (!condition()) {
      if (this.#status) throw new Error(`The stream ended: ${this.#status.code} ${this.#status.details}`);
      await once(this.#events, 'change');
    }
  }

  async take(count) {
    await this.until(() => this.waiting.length >= count);
    return this.waiting.splice(0, count);
  }

  /** Resolves to the reply to a keepalive, by which time the server has handled every earlier request. */
  async ping() {
    const isPong = (r) =>
      r.receivedMessages.length === 0 && !r.acknowledgeConfirmation && !r.modifyAckDeadlineConfirmation;
    const before = this.responses.filter(isPong).length;
    this.write({});
    await this.until(() => this.responses.filter(isPong).length > before);
    return this.responses.findLast(isPong);
  }
}
