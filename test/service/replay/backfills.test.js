import { describe, expect, test } from 'vitest';
import { runMaintenance, sweep } from '../../../lib/service/backlogs/maintenance.js';
import { expectRefusal } from '../../support/assertions.js';
import { crashAtEachCall } from '../../support/crash-each-call.js';
import { callOn, gate } from '../../support/faults.js';
import { keyed, numbered, texts } from '../../support/google.js';
import { isLarge } from '../../support/sizes.js';
import { publishSingly, startPombo } from '../../support/world.js';

/** More batches than one step of a backfill copies: with ordering, where they share one key, and without. */
const LARGE = { true: 250, false: 2000 };

async function expectNothingLeft(pombo) {
  await pombo.world.settle();
  expect([await pombo.world.items('entries#'), await pombo.world.items('backlogs#')]).toEqual([[], []]);
}

/** Handles the queued wake-ups of every backlog except the current one of `billing`. Its wake-ups are dropped. */
async function runOtherWakeUps({ context, subscription }) {
  const { backlogId } = await context.store.subscriptions.get(subscription('billing'));
  for (;;) {
    const wakeUps = await context.store.maintenanceQueue.receive(0);
    if (wakeUps.length === 0) return;
    for (const { body, finish } of wakeUps) {
      await finish();
      if (!body.includes(backlogId)) await runMaintenance(context, JSON.parse(body));
    }
  }
}

describe.each([true, false])('during a large backfill (ordered: %s)', (enableMessageOrdering) => {
  const count = LARGE[enableMessageOrdering];
  const idsOf = (received) => received.map(({ message }) => message.messageId);

  async function start(batches = count) {
    // Thousands of batches are slow through the AWS SDK, and both drivers take the same steps.
    const driver = batches === LARGE.false ? 'embedded' : 'aws';
    const pombo = await startPombo({ transport: 'grpc', retry: false, driver });
    await pombo.createPair({ enableMessageOrdering });
    await pombo.createSubscription('audit', 'orders', { enableMessageOrdering });
    await pombo.seekToTime('audit', Date.UTC(2200, 0));
    await publishSingly(pombo, batches, 'k');
    return pombo;
  }

  function expectSame(received, expected) {
    expect(enableMessageOrdering ? idsOf(received) : idsOf(received).sort()).toEqual(
      enableMessageOrdering ? idsOf(expected) : idsOf(expected).sort(),
    );
  }

  test("of a snapshot, acks, publishes and the source's deletion take nothing from it", async () => {
    const pombo = await start();
    await pombo.createSnapshot('saved', 'billing');
    await expectRefusal(pombo.seekToSnapshot('audit', 'saved'), 'ABORTED', 'still being filled');
    await pombo.publish('orders', keyed('k', ['during']));
    for (let acked = 0; acked < count * 0.9; ) {
      const received = await pombo.pullNow('billing', 100);
      await pombo.ack('billing', received);
      acked += received.length;
    }
    await pombo.deleteSubscription('billing');
    await pombo.world.settle();
    const original = await pombo.drain('audit');
    await pombo.seekToSnapshot('audit', 'saved');
    await pombo.world.runWakeUps();
    expect(original).toHaveLength(count + 1);
    expectSame(await pombo.drain('audit'), original);
  });

  test("of a seek, a publish, a second seek and the snapshot's deletion take nothing from it", async () => {
    const pombo = await start(LARGE.false);
    await pombo.createSnapshot('saved', 'billing');
    await pombo.world.runWakeUps();
    await pombo.seekToSnapshot('billing', 'saved');
    await pombo.deleteSnapshot('saved');
    await pombo.publish('orders', keyed('k', ['during']));
    await pombo.seekToTime('billing', 0);
    await expectRefusal(pombo.createSnapshot('other', 'billing'), 'ABORTED');
    // With the backfills' own wake-ups lost, the clean-ups run first.
    await runOtherWakeUps(pombo);
    expect(await pombo.pullNow('billing')).toEqual([]);
    await pombo.world.settle();
    expectSame(await pombo.drain('billing'), await pombo.drain('audit'));
    expect(await pombo.world.items('entries#')).toEqual([]);
  });

  test('deleting what is being backfilled leaves nothing behind', async () => {
    const pombo = await start();
    await pombo.createSnapshot('saved', 'audit');
    await pombo.seekToTime('billing', 0);
    await pombo.deleteSnapshot('saved');
    await pombo.ack('audit', await pombo.pullNow('audit', 10));
    for (const id of ['billing', 'audit']) await pombo.deleteSubscription(id);
    await expectNothingLeft(pombo);
  });
});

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

const RETAINERS = [
  ['the subscription', (pombo) => pombo.updateSubscription('billing', { retainAckedMessages: true })],
  ['the topic', (pombo) => pombo.updateTopic('orders', { messageRetentionDuration: { seconds: 3600 } })],
];

describe.each(RETAINERS)('when %s retains acked messages', (_, retain) => {
  test.each(['', 'key'])('a seek finds one that its slow publish has yet to archive (key: %j)', async (key) => {
    const { holdNext, through } = gate();
    const pombo = await startPombo();
    const slow = await pombo.world.startServer({ through });
    await pombo.createPair({ enableMessageOrdering: true });
    await retain(pombo);
    const { subscriptions, topics } = pombo.context.store;
    const owners = [await subscriptions.get(pombo.subscription('billing')), await topics.get(pombo.topic('orders'))];
    const held = holdNext(callOn('PutItem', `entries#${owners.find((one) => one.archiveId).archiveId}`));
    const published = slow.publish('orders', keyed(key, ['acked', 'unacked']));
    const release = await held;
    await pombo.ack('billing', await pombo.pullExactly('billing', 1));
    await pombo.seekToTime('billing', 0);
    release();
    await published;
    expect(texts(await pombo.drain('billing'))).toEqual(['acked', 'unacked']);
    await pombo.seekToTime('billing', 0);
    expect(texts(await pombo.drain('billing'))).toEqual(['acked', 'unacked']);
  });

  test('a seek leaves out the part of a batch that was acked before that began', async () => {
    const pombo = await startPombo();
    await pombo.createPair();
    await pombo.publish('orders', ['acked', 'unacked']);
    await pombo.ack('billing', await pombo.pullExactly('billing', 1));
    pombo.clock.advance(1);
    await retain(pombo);
    await pombo.seekToTime('billing', 0);
    expect(texts(await pombo.drain('billing'))).toEqual(['unacked']);
  });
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

test('a publish that completes an entry too late does not bring it back once it is erased', async () => {
  const pombo = await startPombo();
  const batch = { publishTimeMs: 1, firstMessageId: 1, messageCount: 3, largestBytes: 1, totalBytes: 3 };
  await pombo.context.store.copies.complete({ backlogId: 'erased', batch }, [0, 1]);
  expect(await pombo.world.items('entries#')).toEqual([]);
});

test('a pull that was under way when a purge returned delivers nothing', async () => {
  const { holdNext, through } = gate();
  const pombo = await startPombo();
  const slow = await pombo.world.startServer({ through });
  await pombo.createPair();
  await pombo.publish('orders', ['purged']);
  const held = holdNext(callOn('UpdateItem', 'entries#'));
  const pulled = slow.pullNow('billing');
  const release = await held;
  await pombo.seekToTime('billing', Date.UTC(2200, 0));
  release();
  expect(await pulled).toEqual([]);
});

describe('an instance that dies at any call of', () => {
  const ALL = ['acked', 'waiting', 'later'];
  const timeout = 120_000;

  async function halfAcked(pombo, settings) {
    await pombo.createPair({ enableMessageOrdering: true, ...settings });
    await pombo.publish('orders', keyed('k', ALL.slice(0, 2)));
    await pombo.ack('billing', await pombo.pullNow('billing', 1));
  }

  test.runIf(isLarge)('a seek leaves the old backlog or, after the sweep, the whole new one', { timeout }, () =>
    crashAtEachCall({
      atLeast: 40,
      arrange: (pombo) => halfAcked(pombo, { retainAckedMessages: true }),
      act: (pombo) => pombo.seekToTime('billing', 0),
      async check(pombo, { returned }) {
        await pombo.publish('orders', keyed('k', ['later']));
        await pombo.world.settle();
        expect(returned ? [ALL] : [ALL, ALL.slice(1)]).toContainEqual(texts(await pombo.drain('billing')));
        expect(await pombo.world.items('backlogs#')).toHaveLength(2);
      },
    }),
  );

  test('CreateSnapshot leaves a whole snapshot or none', { timeout }, () =>
    crashAtEachCall({
      atLeast: 40,
      arrange: halfAcked,
      act: (pombo) => pombo.createSnapshot('saved', 'billing'),
      async check(pombo, { returned }) {
        await pombo.publish('orders', keyed('k', ['later']));
        expect(texts(await pombo.drain('billing'))).toEqual(ALL.slice(1));
        await pombo.world.settle();
        const [snapshots] = await pombo.subscriber.listSnapshots({ project: pombo.project });
        if (snapshots.length === 0) return expect([returned, await pombo.world.items('entries#')]).toEqual([false, []]);
        await pombo.seekToSnapshot('billing', 'saved');
        expect(texts(await pombo.drain('billing'))).toEqual(ALL.slice(1));
      },
    }),
  );
});

test('a large backfill that is stopped at each of its steps, with its wake-up lost, goes on from there', async () => {
  const pombo = await startPombo({ transport: 'grpc' });
  await pombo.createPair({ enableMessageOrdering: true });
  for (const text of numbered(350)) await pombo.publish('orders', keyed('k', [text]));
  await pombo.seekToTime('billing', 0);
  const { maintenanceQueue } = pombo.context.store;
  const mute = (endpoint) => (call) =>
    call.action === 'SendMessageBatch' ? { statusCode: 200, body: {} } : endpoint(call);
  const forgetful = pombo.world.createInstance({ through: mute });
  for (const wakeUp of await maintenanceQueue.receive(0)) await wakeUp.finish();
  let sweeps = 0;
  for (; (await pombo.context.store.subscriptions.get(pombo.subscription('billing'))).isFilling; sweeps++) {
    pombo.clock.advance(3 * 60_000);
    await sweep(pombo.context);
    await pombo.world.runWakeUps(forgetful);
  }
  expect([sweeps, texts(await pombo.drain('billing'))]).toEqual([3, numbered(350)]);
});

test('seeks take nothing from an archive that is still being backfilled', async () => {
  const pombo = await startPombo({ retry: false });
  await pombo.createPair({ enableMessageOrdering: true });
  await publishSingly(pombo, LARGE.true, 'k');
  await pombo.updateSubscription('billing', { retainAckedMessages: true });
  for (const ms of [Date.UTC(2200, 0), 0]) await pombo.seekToTime('billing', ms);
  await runOtherWakeUps(pombo);
  await pombo.world.settle();
  expect(await pombo.drain('billing')).toHaveLength(LARGE.true);
});

test("a late helper of a snapshot's creation does not leave acks copying into it for ever", async () => {
  const [first, second] = [gate(), gate()];
  const pombo = await startPombo();
  await pombo.createPair();
  const creations = [];
  for (const { holdNext, through } of [first, second]) {
    const held = holdNext(callOn('PutItem', 'backlogs#'));
    const done = (await pombo.world.startServer({ through })).createSnapshot('saved', 'billing').catch(() => {});
    creations.push({ done, release: await held });
  }
  for (const { done, release } of creations) await Promise.all([release(), done]);
  await pombo.deleteSnapshot('saved');
  await pombo.world.settle();
  await pombo.publish('orders', ['a']);
  await pombo.drain('billing');
  expect(await pombo.world.items('entries#')).toEqual([]);
});

test('a maintenance run leaves a backfill to the worker that is at it', async () => {
  const { holdNext, through } = gate();
  const pombo = await startPombo();
  await pombo.createPair();
  await pombo.publish('orders', ['a']);
  const held = holdNext(callOn('PutItem', 'entries#'));
  const sought = (await pombo.world.startServer({ through })).seekToTime('billing', 0);
  const release = await held;
  await pombo.updateSubscription('billing', { labels: { a: 'b' } });
  await pombo.world.runWakeUps();
  const early = await pombo.drain('billing');
  await Promise.all([release(), sought]);
  expect([early, texts(await pombo.drain('billing'))]).toEqual([[], ['a']]);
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
