import { DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS } from '../../util/clock.js';
import { counted } from '../../util/counted.js';
import type { Census } from './facts.js';

const UNITS = Object.entries({ day: DAY_MS, hour: HOUR_MS, minute: MINUTE_MS });

/** Rounded down, so that "at least" stays true. */
export function spanOf(ms: number): string {
  const [noun, unitMs] = UNITS.find(([, size]) => ms >= 2 * size) ?? ['second', SECOND_MS];
  return counted(Math.max(0, Math.floor(ms / unitMs)), noun);
}

export const messagesIn = ({ isPartial }: Census, count: number): string =>
  `${isPartial ? 'at least ' : ''}${counted(count, 'message')}`;

export const sentence = (text: string): string => (/[.!?]$/.test(text) ? text : `${text}.`);
