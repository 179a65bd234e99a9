import { expect, test } from 'vitest';
import { startWithCommand } from './harness.js';

test("`doctor` leaves out the gateway's checks for a server", async () => {
  const pombo = await startWithCommand({ driver: 'embedded', isBuilt: true });
  expect((await pombo.json('doctor')).filter(({ result }) => result === 'ok')).toHaveLength(6);
});
