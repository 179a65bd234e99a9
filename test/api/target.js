import { startPombo } from '../support/world.js';

/** The tests in this folder need nothing but the public API: no clock, no faults and no look at the table. */
export const connect = (transport) => startPombo({ transport });
