// The verdict on a subscription, and what a seek would do.
import { expect, test } from 'vitest';
import { DAY, MINUTE } from '../../support/clock.js';
import { keyed, numbered } from '../../support/google.js';
import { send } from '../../support/http.js';
import { deadLetter, dueIn, nackFor, operate } from '../../support/operations.js';
import { OBEDIENT, transforming } from '../../support/transforms.js';
import { startPombo } from '../../support/world.js';

async function start(settings, topicSettings) {
  const pombo = await startPombo({ transport: 'grpc' });
  await pombo.createPair(settings, topicSettings);
  const findings = async (id = 'billing') => (await operate(pombo, id, 'stats')).health.findings;
  const verdict = async (id) => (await findings(id)).map(({ level, code }) => `${level} ${code}`);
  return Object.assign(pombo, { findings, verdict });
}

test('a backlog that nobody pulls gets worse, and is not called caught up once it has expired', async () => {
  const pombo = await start();
  expect(await pombo.verdict()).toEqual(['CAUGHT_UP CAUGHT_UP']);
  await pombo.publish('orders', ['a']);
  expect(await pombo.verdict()).toEqual(['MOVING MOVING']);
  pombo.clock.advance(MINUTE);
  expect(await pombo.verdict()).toEqual(['HELD_UP NO_CONSUMER']);
  pombo.clock.advance(6.5 * DAY);
  expect(await pombo.verdict()).toEqual(['FAILING NO_CONSUMER', 'FAILING EXPIRING']);
  pombo.clock.advance(DAY);
  expect(await pombo.findings()).toMatchObject([{ code: 'UNUSED', detail: expect.stringContaining('expired unread') }]);
  await pombo.publish('orders', ['b']);
  await pombo.drain('billing');
  expect(await pombo.verdict()).toEqual(['HELD_UP EXPIRED']);
});

test('a message that is nacked again and again is named, and its consumer is not called absent', async () => {
  const pombo = await start();
  const [id] = await pombo.publish('orders', ['a']);
  for (let count = 0; count < 40; count++) {
    pombo.clock.advance(2000);
    await pombo.nack('billing', await pombo.pullNow('billing'));
  }
  expect(await pombo.verdict()).toEqual(['HELD_UP MESSAGE_FAILING', 'HELD_UP NO_ACKS']);
  expect((await pombo.findings())[0].detail).toMatch(new RegExp(`${id} .* 40 times`));
});

test('a consumer that takes messages without acking is told from one that has just begun, or is slow', async () => {
  const pombo = await start({ ackDeadlineSeconds: 600 });
  for (const prefix of 'ab') {
    await pombo.publish('orders', numbered(5, prefix));
    pombo.clock.advance(4 * MINUTE);
  }
  await pombo.publish('orders', ['fresh']);
  const held = await pombo.pullNow('billing', 7);
  expect(await pombo.verdict()).toEqual(['HELD_UP BEHIND']);
  pombo.clock.advance(5 * MINUTE);
  await pombo.publish('orders', ['fresher']);
  expect(await pombo.findings()).toMatchObject([
    { code: 'NO_ACKS', level: 'FAILING', detail: expect.stringMatching(/12 messages.* 1 came in/) },
  ]);
  await pombo.ack('billing', held.slice(0, 5));
  expect(await pombo.verdict()).toEqual(['HELD_UP BEHIND']);
});

test('messages that wait on request are no trouble, and dead letters ask for a look', async () => {
  const pombo = await start({ enableMessageOrdering: true });
  await pombo.updateSubscription('billing', await pombo.createMorgue());
  await pombo.publish('orders', ['letter']);
  await deadLetter(pombo, 'billing', await pombo.pullNow('billing'));
  await pombo.publish('orders', keyed('k', ['a', 'b']));
  await pombo.publish('orders', [dueIn(pombo, DAY, 'later')]);
  await nackFor(pombo, 'billing', await pombo.pullNow('billing', 1), 3600);
  pombo.clock.advance(30 * MINUTE);
  expect(await pombo.verdict()).toEqual([
    'HELD_UP DEAD_LETTERING',
    'MOVING BEHIND_KEY',
    'MOVING DELAYED',
    'CAUGHT_UP SCHEDULED',
  ]);
  await pombo.publish('orders', ['fine']);
  await pombo.drain('billing');
  expect((await pombo.verdict())[0]).toBe('MOVING BEHIND_KEY');
  expect(await pombo.verdict('morgue')).toEqual(['HELD_UP DEAD_LETTERS']);
});

test('a dead-letter topic that would not keep a letter is a warning until it is mended', async () => {
  const pombo = await start();
  await pombo.updateSubscription('billing', await pombo.createMorgue());
  await pombo.deleteSubscription('morgue');
  expect((await pombo.findings())[0].detail).toContain('no subscription or retention');
  await pombo.deleteTopic('dead');
  expect(await pombo.findings()).toMatchObject([
    { level: 'HELD_UP', detail: expect.stringContaining('has been deleted') },
  ]);
  await pombo.createMorgue();
  expect(await pombo.verdict()).toEqual(['CAUGHT_UP CAUGHT_UP']);
});

test("a transform's error is a cause only while its message is there", async () => {
  const pombo = await start(transforming(OBEDIENT));
  const messageIds = await pombo.publish('orders', ['throw']);
  await pombo.pullNow('billing');
  expect((await pombo.verdict())[0]).toBe('HELD_UP TRANSFORM_FAILING');
  await operate(pombo, 'billing', 'discard', { messageIds });
  await pombo.publish('orders', ['a']);
  expect(await pombo.verdict()).toEqual(['MOVING MOVING']);
});

test("a project's stats cover every subscription, in pages, as each one's own do", async () => {
  const pombo = await start();
  await pombo.createTopic('quiet');
  await Promise.all(numbered(101, 'a-idle').map((id) => pombo.createSubscription(id, 'quiet')));
  await pombo.detach('a-idle0');
  await pombo.publish('orders', ['a']);
  pombo.clock.advance(MINUTE);
  const page = async (query) => (await send(pombo.url, 'GET', `/v1/projects/test/subscriptions:stats?${query}`)).body;
  const first = await page('pageSize=1000');
  const { stats } = await page(`pageToken=${first.nextPageToken}`);
  expect([first.stats.length, first.stats[0].health.findings[0].code]).toEqual([100, 'DETACHED']);
  expect(stats).toEqual([await operate(pombo, 'a-idle99', 'stats'), await operate(pombo, 'billing', 'stats')]);
});

test('a preview counts what the seek then drops, keeps and brings back', async () => {
  const pombo = await start({ filter: 'NOT attributes:skip' }, { messageRetentionDuration: { seconds: 3600 } });
  const startMs = pombo.clock.nowMs();
  await pombo.publish('orders', [...numbered(5), { data: 'no', attributes: { skip: '' } }]);
  await pombo.ack('billing', await pombo.pullNow('billing', 1));
  await pombo.createSnapshot('mark', 'billing');
  await pombo.ack('billing', await pombo.pullNow('billing', 2));
  pombo.clock.advance(1000);
  await pombo.publish('orders', ['later']);
  const preview = (target) => operate(pombo, 'billing', 'previewSeek', target);
  const at = (ms) => ({ time: new Date(ms).toISOString() });
  expect(await preview(at(startMs + DAY))).toEqual({ dropped: 3 });
  expect(await preview(at(startMs + 1))).toEqual({ dropped: 2, kept: 1 });
  expect(await preview({ snapshot: pombo.snapshot('mark') })).toEqual({ kept: 3, broughtBack: 2 });
  expect(await preview(at(startMs))).toEqual({ kept: 3, broughtBack: 3 });
  await pombo.seekToTime('billing', startMs);
  expect(await pombo.drain('billing')).toHaveLength(6);
});

test.each([
  ['a pull', (pombo) => pombo.pullNow('billing')],
  ['maintenance', (pombo) => pombo.world.runSweep()],
])('messages that expire among acked ones are reported for a day, when %s deletes them', async (_, deleteExpired) => {
  const pombo = await start({ messageRetentionDuration: { seconds: 600 }, retainAckedMessages: true });
  await pombo.publish('orders', ['acked']);
  await pombo.drain('billing');
  pombo.clock.advance(11 * MINUTE);
  await deleteExpired(pombo);
  expect(await operate(pombo, 'billing', 'stats')).not.toHaveProperty('lastExpiryTime');

  await pombo.publish('orders', ['lost']);
  await pombo.publish('orders', ['acked']);
  pombo.clock.advance(9 * MINUTE);
  const held = await pombo.pullNow('billing');
  await pombo.ack('billing', held.slice(1));
  pombo.clock.advance(2 * MINUTE);
  await deleteExpired(pombo);
  expect(await pombo.verdict()).toEqual(['HELD_UP EXPIRED']);
  pombo.clock.advance(DAY);
  expect(await operate(pombo, 'billing', 'stats')).toMatchObject({
    health: { level: 'CAUGHT_UP' },
    lastExpiryTime: expect.any(String),
  });
});
