import { createHash } from 'node:crypto';
import { inspect } from 'node:util';

const oneLine = (value) =>
  inspect(value, { depth: 9, breakLength: Number.POSITIVE_INFINITY, compact: true, maxStringLength: 200 });

/** What the clients of a run did and saw. Times are milliseconds since its start. */
export class History {
  events = [];
  #traced = [];
  #hash = createHash('sha256');
  #scheduler;
  #keepsTrace;

  constructor(scheduler, keepsTrace) {
    this.#scheduler = scheduler;
    this.#keepsTrace = keepsTrace;
  }

  note(kind, fields) {
    const { elapsedMs } = this.#scheduler;
    const event = { kind, startMs: elapsedMs, endMs: elapsedMs, ...fields };
    this.events.push(event);
    return event;
  }

  /** Notes a call from its start to its end. Its status is OK, or its error's. */
  async record(kind, fields, call) {
    const event = this.note(kind, fields);
    const outcome = await call().then(
      (reply) => ({ status: 'OK', reply }),
      (error) => ({ status: error.status ?? String(error.stack), error }),
    );
    Object.assign(event, { endMs: this.#scheduler.elapsedMs, status: outcome.status });
    return { ...outcome, event };
  }

  trace(slot, { action, input }, { statusCode, body }) {
    const startMs = this.#scheduler.elapsedMs;
    this.#hash.update(`${startMs} ${slot} ${action} ${statusCode} ${(input.Key ?? input.Item)?.pk.S}`);
    if (this.#keepsTrace)
      this.#traced.push({
        kind: `  instance ${slot} ${action}`,
        startMs,
        endMs: startMs,
        ...structuredClone({ input, body }),
      });
  }

  /** Equal for two runs only if they made the same AWS calls at the same moments. */
  get fingerprint() {
    return this.#hash.copy().digest('hex').slice(0, 12);
  }

  toString() {
    const seconds = (ms) => (ms / 1000).toFixed(3).padStart(9);
    return [...this.events, ...this.#traced]
      .sort((a, b) => a.startMs - b.startMs)
      .map(({ kind, startMs, endMs, ...rest }) => `${seconds(startMs)} ${seconds(endMs)} ${kind} ${oneLine(rest)}`)
      .join('\n');
  }
}
