import { setImmediate } from 'node:timers/promises';
import { seededRandom } from '../support/random.js';

export const START_MS = Date.UTC(2030, 0, 1);

/** Every choice of a run, drawn from its seed. */
export function createDice(seed, randomFrom = seededRandom) {
  const next = randomFrom(seed);
  const between = (low, high) => low + next() * (high - low);
  return {
    next,
    between,
    chance: (probability) => next() < probability,
    pick: (items) => items[Math.floor(between(0, items.length))],
  };
}

/** Virtual time. One event runs at a time, and all that it sets going comes to rest before the next. */
export class Scheduler {
  /** Since the start, and fractional, so that events are rarely simultaneous. */
  elapsedMs = 0;
  #events = [];

  /** Returns the function that cancels it. */
  after(delayMs, run) {
    const event = { atMs: this.elapsedMs + Math.max(0, delayMs), run };
    this.#events.splice(this.#events.findLastIndex(({ atMs }) => atMs > event.atMs) + 1, 0, event);
    return () => {
      event.run = undefined;
    };
  }

  sleep(delayMs, signal) {
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      const rise = () => {
        cancel();
        signal?.removeEventListener('abort', rise);
        resolve();
      };
      const cancel = this.after(delayMs, rise);
      signal?.addEventListener('abort', rise);
    });
  }

  async runUntil(work, mostEvents = 300_000) {
    let isDone = false;
    const finish = () => {
      isDone = true;
    };
    work.then(finish, finish);
    await setImmediate();
    for (let count = 0; !isDone; count++) {
      const event = this.#events.pop();
      if (!event) throw new Error('The run hangs: nothing is left to happen.');
      if (count > mostEvents) throw new Error('The run does not come to rest.');
      if (!event.run) continue;
      this.elapsedMs = event.atMs;
      await event.run();
      await setImmediate();
    }
    return work;
  }
}
