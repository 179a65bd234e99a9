import { expect, test } from 'vitest';
import { startWebhook } from '../support/webhook.js';
import { startWithCommand } from './harness.js';

test('peek shows text as text, though its limit cuts a character in two', async () => {
  const { run } = await startWithCommand({ env: { POMBO_PROJECT: 'shop' } });
  await run('topics create orders');
  await run('subscriptions create billing --topic orders');
  await run('topics publish orders --message', '語'.repeat(30_000));
  expect(await run('subscriptions peek billing')).toContain('語語語');
});

test.each([
  ['did not answer with JSON', ({ response }) => void response.end('<html>')],
  ['may have taken effect', ({ response }) => void response.writeHead(200).write('{', () => response.destroy())],
])('a bad reply is explained: %s', async (words, answer) => {
  const [{ attempt }, { port }] = [
    await startWithCommand({ env: { POMBO_PROJECT: 'shop' } }),
    await startWebhook(answer),
  ];
  const { code, stderr } = await attempt('topics publish orders --message a --endpoint', `http://127.0.0.1:${port}`);
  expect([code, stderr]).toEqual([1, expect.stringContaining(words)]);
});
