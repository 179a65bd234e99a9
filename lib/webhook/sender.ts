import { Agent, type buildConnector } from 'undici';
import { type Clock, linkedController, SECOND_MS, withTimeLimit } from '../model/clock.js';
import type { WebhookRequest } from './request.js';

/** Why an endpoint did not ack. */
export type PushFailure = { status: number } | { error: string };

const PROCESSING = 102;
const ACK_STATUSES = [200, 201, 202, 204];
/** The status decides. The body is read only so that the connection can be used again, and only this far. */
const REPLY_LIMIT = { bytes: 64 * 1024, ms: SECOND_MS };

export class Sender {
  readonly #agent: Agent;
  readonly #clock: Clock;

  constructor(clock: Clock, connect?: buildConnector.connector) {
    this.#clock = clock;
    // The ack deadline is the only timeout, and it can be longer than undici's own.
    this.#agent = new Agent({ connect, headersTimeout: 0, bodyTimeout: 0 });
  }

  /** Resolves to nothing if the endpoint acked. Redirects are not followed. */
  post(
    { url, headers, body }: WebhookRequest,
    timeoutMs: number,
    stop?: AbortSignal,
  ): Promise<PushFailure | undefined> {
    return withTimeLimit(this.#clock, timeoutMs, stop, async (deadline) => {
      const request = linkedController(deadline);
      let isProcessing = false;
      try {
        const reply = await this.#agent.request({
          origin: url.origin,
          path: url.pathname + url.search,
          method: 'POST',
          headers: headers.flat(),
          body,
          signal: request.signal,
          onInfo: ({ statusCode }) => {
            isProcessing ||= statusCode === PROCESSING;
            if (isProcessing) queueMicrotask(() => request.abort());
          },
        });
        await withTimeLimit(this.#clock, REPLY_LIMIT.ms, deadline, (signal) =>
          reply.body.dump({ limit: REPLY_LIMIT.bytes, signal }).catch(() => {}),
        );
        return isProcessing || ACK_STATUSES.includes(reply.statusCode) ? undefined : { status: reply.statusCode };
      } catch (error) {
        if (isProcessing) return undefined;
        const { message, code } = error as NodeJS.ErrnoException;
        return { error: deadline.aborted ? `No answer within ${timeoutMs / 1000} s.` : message || String(code) };
      }
    });
  }

  close(): Promise<void> {
    return this.#agent.destroy();
  }
}
