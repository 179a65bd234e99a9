import { expect } from 'vitest';
import { crashSwitch } from './faults.js';
import { createWorld } from './world.js';

/**
 * Runs a scenario once for each AWS call that `act` makes, with the instance dying at that call.
 * `arrange` and `check` use a healthy instance. `check` is told whether `act` returned.
 *
 * The instance dies just after the call takes effect. Dying before it, or at a read, leaves the table as dying at the
 * previous write did. That is checked again only if `act` returned, since its caller has then been promised more.
 * So if `check` relies on a request's having succeeded, that request must be the only one in `act`.
 */
export async function crashAtEachCall({ arrange, act, check, atLeast, options }) {
  async function dieAt(callNumber, when) {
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
    if (outcome.returned || !crash.diedAtRead || callNumber === 1) await check(healthy, { ...outcome, arranged });
    return { ...crash, ...outcome };
  }

  for (let callNumber = 1; ; callNumber++) {
    const { crashed, diedAtRead, calls, returned } = await dieAt(callNumber, 'after');
    if (!crashed) return expect(calls).toBeGreaterThanOrEqual(atLeast);
    if (!diedAtRead && (returned || callNumber === 1)) await dieAt(callNumber, 'before');
  }
}
