import { inspect } from 'node:util';
import { crc32 } from 'node:zlib';

const oneLine = (value) =>
  inspect(value, { depth: 9, breakLength: Number.POSITIVE_INFINITY, compact: true, maxStringLength: 200 });

/** What the clients of a run did and saw. Times are milliseconds since its start. */
export class History {
  events = [];
  #traced = [];
  #checksum = 0;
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

  trace(slot, { kind, key, request }, isLate, reply) {
    const startMs = this.#scheduler.elapsedMs;
    this.#checksum = crc32(`${Math.round(startMs * 1000)} ${slot} ${kind} ${key?.pk}`, this.#checksum);
    if (!this.#keepsTrace) return;
    const title = `  instance ${slot} ${isLate ? 'late ' : ''}${kind}`;
    this.#traced.push({ kind: title, startMs, endMs: startMs, ...structuredClone({ request, reply }) });
  }

  /** Equal for two runs only if they made the same AWS calls at the same moments. */
  get fingerprint() {
    return this.#checksum.toString(16);
  }

  toString() {
    const seconds = (ms) => (ms / 1000).toFixed(3).padStart(9);
    return [...this.events, ...this.#traced]
      .sort((a, b) => a.startMs - b.startMs)
      .map(({ kind, startMs, endMs, ...rest }) => `${seconds(startMs)} ${seconds(endMs)} ${kind} ${oneLine(rest)}`)
      .join('\n');
  }
}
