// A seek or a snapshot can overtake a slow publish. It must neither miss its messages nor bring back any others.

import { describe, expect, test } from 'vitest';
import { MINUTE } from '../../support/clock.js';
import { callOn, gate } from '../../support/faults.js';
import { keyed, numbered, texts } from '../../support/google.js';
import { operate } from '../../support/operations.js';
import { startPombo } from '../../support/world.js';

test('a publish whose entry lands after the backfill has read its source is not lost', async () => {
  const { holdNext, through } = gate();
  const pombo = await startPombo();
  const slow = await pombo.world.startServer({ through });
  await pombo.createPair();
  const held = holdNext(callOn('PutItem', 'entries#'));
  const published = slow.publish('orders', ['slow']);
  const release = await held;
  await pombo.createSnapshot('saved', 'billing');
  await pombo.seekToTime('billing', 0);
  release();
  await published;
  expect(texts(await pombo.drain('billing'))).toEqual(['slow']);
  await pombo.seekToSnapshot('billing', 'saved');
  expect(texts(await pombo.drain('billing'))).toEqual(['slow']);
});

const retainOnTopic = (pombo, seconds) =>
  pombo.updateTopic('orders', { messageRetentionDuration: seconds && { seconds } });
const retainOnSubscription = (pombo) => pombo.updateSubscription('billing', { retainAckedMessages: true });

async function publishAndAckHalf(pombo) {
  await pombo.publish('orders', ['acked', 'unacked']);
  await pombo.ack('billing', await pombo.pullExactly('billing', 1));
  pombo.clock.advance(1);
}

async function putToArchiveOf({ context: { store }, subscription, topic }) {
  const owners = [await store.subscriptions.get(subscription('billing')), await store.topics.get(topic('orders'))];
  return callOn('PutItem', `entries#${owners.find((one) => one.archiveId).archiveId}`);
}

const RETAINERS = [
  ['the subscription', retainOnSubscription],
  ['the topic', (pombo) => retainOnTopic(pombo, 3600)],
];

describe.each(RETAINERS)('when %s retains acked messages', (_, retain) => {
  test.each(['', 'key'])('a seek finds one that its slow publish has yet to archive (key: %j)', async (key) => {
    const { holdNext, through } = gate();
    const pombo = await startPombo();
    const slow = await pombo.world.startServer({ through });
    await pombo.createPair({ enableMessageOrdering: true, filter: 'NOT attributes:hidden' });
    await retain(pombo);
    const held = holdNext(await putToArchiveOf(pombo));
    const hidden = { data: 'hidden', orderingKey: key, attributes: { hidden: '' } };
    const published = slow.publish('orders', [...keyed(key, ['acked', 'unacked']), hidden]);
    const release = await held;
    await pombo.ack('billing', await pombo.pullExactly('billing', 1));
    await pombo.seekToTime('billing', 0);
    release();
    await published;
    // A pull applies the filter again, so only a count shows that the seek left the hidden message out.
    expect(Number((await operate(pombo, 'billing', 'stats')).unacked)).toBe(2);
    expect(texts(await pombo.drain('billing'))).toEqual(['acked', 'unacked']);
    await pombo.seekToTime('billing', 0);
    expect(texts(await pombo.drain('billing'))).toEqual(['acked', 'unacked']);
  });

  test('so does a seek that replaces an unfinished one', async () => {
    const { holdNext, through } = gate();
    const pombo = await startPombo();
    const slow = await pombo.world.startServer({ through });
    await pombo.createPair();
    await retain(pombo);
    const archiving = holdNext(await putToArchiveOf(pombo));
    const published = slow.publish('orders', ['acked', 'unacked']);
    const archive = await archiving;
    await pombo.ack('billing', await pombo.pullExactly('billing', 1));
    const copying = holdNext(callOn('PutItem', 'entries#'));
    const seeking = slow.seekToTime('billing', 0);
    const copy = await copying;
    await pombo.seekToTime('billing', 0);
    await Promise.all([copy(), seeking, archive(), published]);
    expect(texts(await pombo.drain('billing'))).toEqual(['acked', 'unacked']);
  });

  test('a seek leaves out the part of a batch that was acked before that began', async () => {
    const pombo = await startPombo();
    await pombo.createPair();
    await publishAndAckHalf(pombo);
    await retain(pombo);
    await pombo.seekToTime('billing', 0);
    expect(texts(await pombo.drain('billing'))).toEqual(['unacked']);
  });
});

describe('a seek leaves out the acked part of a batch', () => {
  async function expectOnlyUnacked(pombo) {
    await pombo.seekToTime('billing', 0);
    expect(texts(await pombo.drain('billing'))).toEqual(['unacked']);
  }

  test("that the topic's retention has expired, even once that is longer", async () => {
    const pombo = await startPombo();
    await pombo.createPair({}, { messageRetentionDuration: { seconds: 600 } });
    await publishAndAckHalf(pombo);
    pombo.clock.advance(10 * MINUTE - 1);
    await retainOnTopic(pombo, 3600);
    await expectOnlyUnacked(pombo);
  });

  test("that was published while the topic's retention was off for a time", async () => {
    const pombo = await startPombo();
    await pombo.createPair();
    for (const seconds of [3600, null]) await retainOnTopic(pombo, seconds);
    await publishAndAckHalf(pombo);
    await retainOnTopic(pombo, 3600);
    await expectOnlyUnacked(pombo);
  });

  test("that a snapshot restored after the subscription's retention had passed", async () => {
    const pombo = await startPombo();
    await pombo.createPair({ retainAckedMessages: true, messageRetentionDuration: { seconds: 600 } });
    await pombo.createSnapshot('saved', 'billing');
    await pombo.publish('orders', ['acked', 'unacked']);
    pombo.clock.advance(10 * MINUTE);
    await pombo.seekToSnapshot('billing', 'saved');
    await pombo.ack('billing', await pombo.pullExactly('billing', 1));
    await expectOnlyUnacked(pombo);
  });

  test('that an archive lacks only because it is still being backfilled', async () => {
    const { holdNext, through } = gate();
    const pombo = await startPombo();
    await pombo.createPair();
    await publishAndAckHalf(pombo);
    const held = holdNext(callOn('PutItem', 'entries#'));
    const retaining = retainOnSubscription(await pombo.world.startServer({ through }));
    const release = await held;
    await expectOnlyUnacked(pombo).finally(release);
    await retaining;
  });

  test.each([
    ['was turned off', null],
    ['passed to the topic', 3600],
  ])('that an unfinished seek had yet to read when retention %s', async (_, topicSeconds) => {
    const { holdNext, through } = gate();
    const pombo = await startPombo();
    await pombo.createPair();
    await publishAndAckHalf(pombo);
    await retainOnSubscription(pombo);
    const { backlogId } = await pombo.context.store.subscriptions.get(pombo.subscription('billing'));
    const held = holdNext(
      ({ action, input }) => action === 'Query' && JSON.stringify(input).includes(`entries#${backlogId}`),
    );
    const seeking = (await pombo.world.startServer({ through })).seekToTime('billing', 0);
    const release = await held;
    await pombo.updateSubscription('billing', { retainAckedMessages: false });
    if (topicSeconds) await retainOnTopic(pombo, topicSeconds);
    await expectOnlyUnacked(pombo).finally(release);
    await seeking;
  });
});

test('a seek finds an acked message of a slow publish from before the topic too retained messages', async () => {
  const { holdNext, through } = gate();
  const pombo = await startPombo();
  const slow = await pombo.world.startServer({ through });
  await pombo.createPair({ retainAckedMessages: true });
  const { archiveId } = await pombo.context.store.subscriptions.get(pombo.subscription('billing'));
  const held = holdNext(callOn('PutItem', `entries#${archiveId}`));
  const published = slow.publish('orders', ['acked', 'unacked']);
  const release = await held;
  await pombo.ack('billing', await pombo.pullExactly('billing', 1));
  pombo.clock.advance(1);
  await retainOnTopic(pombo, 3600);
  await pombo.seekToTime('billing', 0);
  release();
  await published;
  expect(texts(await pombo.drain('billing'))).toEqual(['acked', 'unacked']);
});

const withId = (data, id, attributes) => ({ data, attributes: { pombo_dedup_id: id, ...attributes } });

test("a snapshot gets all of a slow publish, even if it first copied a filtered subscription's part", async () => {
  const [publishGate, copyGate] = [gate(), gate()];
  const pombo = await startPombo({ through: copyGate.through });
  const slow = await pombo.world.startServer({ through: publishGate.through });
  await pombo.createPair({ filter: 'attributes:red' });
  await pombo.createSubscription('audit', 'orders');
  // The snapshot copies its messages once it has been shown.
  const copying = copyGate.holdNext(
    (call) => callOn('PutItem', 'resources#projects/test/snapshots')(call) && !call.input.Item.creatingSinceMs,
  );
  const creating = pombo.createSnapshot('saved', 'billing');
  const copy = await copying;
  const { archiveId } = await pombo.context.store.snapshots.get(pombo.snapshot('saved'));
  // A rival takes the last message's id, so that even the whole publish is only a part of its batch.
  let idsTaken = 0;
  const heldId = publishGate.holdNext((call) => callOn('PutItem', 'originals#')(call) && ++idsTaken === 2);
  const published = slow.publish('orders', [withId('red', 'a', { red: '' }), 'plain', withId('repeat', 'b')]);
  const takeId = await heldId;
  await pombo.publish('orders', [withId('rival', 'b')]);
  const held = publishGate.holdNext(callOn('PutItem', `entries#${archiveId}`));
  takeId();
  const release = await held;
  await pombo.pullExactly('billing', 1);
  copy();
  await creating;
  release();
  await published;
  await pombo.seekToSnapshot('audit', 'saved');
  expect(texts(await pombo.drain('audit')).sort()).toEqual(['plain', 'red', 'rival']);
});

test.each([
  ['without ids', [{ data: 'acked' }, { data: 'unacked' }]],
  ['with ids', [withId('acked', 'a'), withId('unacked', 'b')]],
])('a publish that takes minutes still completes what a seek gave the archive (%s)', async (_, messages) => {
  const { holdNext, through } = gate();
  const pombo = await startPombo();
  const slow = await pombo.world.startServer({ through });
  await pombo.createPair({ retainAckedMessages: true });
  const { archiveId } = await pombo.context.store.subscriptions.get(pombo.subscription('billing'));
  const held = holdNext(callOn('PutItem', `entries#${archiveId}`));
  const published = slow.publish('orders', messages);
  const release = await held;
  await pombo.ack('billing', await pombo.pullExactly('billing', 1));
  await pombo.createSnapshot('saved', 'billing');
  await pombo.seekToSnapshot('billing', 'saved');
  pombo.clock.advance(6 * MINUTE);
  release();
  await published;
  await pombo.seekToTime('billing', 0);
  expect(texts(await pombo.drain('billing'))).toEqual(['acked', 'unacked']);
});

test('a repeat that finishes a publish after one of its ids was reused takes nothing from the archive', async () => {
  const [firstGate, repeatGate] = [gate(), gate()];
  const pombo = await startPombo();
  await pombo.createPair({ retainAckedMessages: true, filter: 'attributes:red' });
  const red = (data, id) => withId(data, id, { red: '' });
  const calls = [];
  async function publishUntil({ holdNext, through }, action, messages) {
    const held = holdNext(callOn(action, 'pending#'));
    const done = (await pombo.world.startServer({ through })).publish('orders', messages);
    calls.push({ done, release: await held });
  }
  await publishUntil(firstGate, 'DeleteItem', [red('a', 'a'), red('b', 'b'), 'plain']);
  await publishUntil(repeatGate, 'GetItem', [red('repeat', 'a')]);
  pombo.clock.advance(10 * MINUTE);
  await pombo.publish('orders', [red('reuse', 'b')]);
  for (const { done, release } of calls.reverse()) await Promise.all([release(), done]);
  await pombo.drain('billing');
  await pombo.seekToTime('billing', 0);
  expect(texts(await pombo.drain('billing')).sort()).toEqual(['a', 'b', 'reuse']);
});

test("a seek during a long ordered publish does not deliver the publish's end before its start", async () => {
  const { holdNext, through } = gate();
  const pombo = await startPombo();
  await pombo.createPair({ enableMessageOrdering: true }, { messageRetentionDuration: { seconds: 3600 } });
  const { archiveId } = await pombo.context.store.topics.get(pombo.topic('orders'));
  const { backlogId } = await pombo.context.store.subscriptions.get(pombo.subscription('billing'));
  const second = gate();
  const slow = await pombo.world.startServer({ through: (endpoint) => through(second.through(endpoint)) });
  const held = [
    holdNext(callOn('PutItem', `entries#${archiveId}`)),
    second.holdNext(callOn('PutItem', `entries#${backlogId}`)),
  ];
  const published = slow.publish('orders', keyed('k', numbered(150)));
  const releases = await Promise.all(held);
  await pombo.seekToTime('billing', 0);
  const early = await pombo.drain('billing');
  for (const release of releases) release();
  await published;
  expect(texts([...early, ...(await pombo.drain('billing'))])).toEqual(numbered(150));
});
