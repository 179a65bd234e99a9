import { expect } from 'vitest';
import { crashSwitch } from './faults.js';
import { createWorld } from './world.js';

/**
 * Runs a scenario once for each AWS call that `act` makes, twice over: the instance dies just before that call, and
 * just after it. A read changes nothing, so dying after one is the same run as dying before it, and is not repeated.
 * `arrange` and `check` use a healthy instance. `check` is told whether `act` returned.
 */
export async function crashAtEachCall({ arrange, act, check, atLeast, options }) {
  for (let callNumber = 1; ; callNumber++) {
    for (const when of ['before', 'after']) {
      const world = await createWorld();
      const crash = crashSwitch();
      const healthy = Object.assign(await world.startServer(), { world, clock: world.clock });
      const doomed = await world.startServer({ ...options, through: crash.through, maxAttempts: 1, retry: false });
      const arranged = await arrange(healthy);
      crash.arm(callNumber, when);
      const outcome = await act(Object.assign(doomed, { world }), arranged).then(
        (result) => ({ returned: true, result }),
        (error) => ({ returned: false, error }),
      );
      if (!outcome.returned) expect(outcome.error.message).toContain('Storage did not answer');
      await check(healthy, { ...outcome, arranged });
      if (!crash.crashed) return expect(crash.calls).toBeGreaterThanOrEqual(atLeast);
      if (crash.diedAtRead) break;
    }
  }
}
