import { MINUTE_MS } from './clock.js';

/** How hard one subscription's endpoint is being pushed. */
export interface Pace {
  /** How many requests may be out at once. */
  window: number;
  /** The last pause, or zero after a success. */
  pauseMs: number;
  pausedUntilMs: number;
}

export const INITIAL_PACE: Pace = { window: 4, pauseMs: 0, pausedUntilMs: 0 };

/** One worker pushes for a subscription, and a Lambda instance has 1,024 file descriptors. */
const WIDEST_WINDOW = 500;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = MINUTE_MS;

/** One more for each success doubles the window with each round trip. */
export const afterSuccess = ({ window }: Pace): Pace => ({
  ...INITIAL_PACE,
  window: Math.min(window + 1, WIDEST_WINDOW),
});

export function afterFailedRound({ window, pauseMs: lastPauseMs }: Pace, nowMs: number): Pace {
  const pauseMs = Math.min(Math.max(2 * lastPauseMs, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
  return { window: Math.ceil(window / 2), pauseMs, pausedUntilMs: nowMs + pauseMs };
}
