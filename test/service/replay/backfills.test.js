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
