// The SDK gives up on a request and sends it again. The first can still land, long after the second was answered.
import { expect, test } from 'vitest';
import { WorkerLease } from '../../../lib/service/push/worker-lease.js';
import { entryKey, parseEntryKey } from '../../../lib/store/backlog-keys.js';
import { expectRefusal } from '../../support/assertions.js';
import { DAY, HOUR, SECOND } from '../../support/clock.js';
import { callOn, gate } from '../../support/faults.js';
import { keyed, texts } from '../../support/google.js';
import { deadLetter, operate } from '../../support/operations.js';
import { startPombo } from '../../support/world.js';

/** `landLate` sends once more each call so far that matches. */
async function start() {
  const calls = [];
  const through = (endpoint) => (call) => {
    calls.push(structuredClone({ ...call, signal: undefined }));
    return endpoint(call);
  };
  const { holdNext, through: gated } = gate();
  const pombo = await startPombo({ through: (endpoint) => gated(through(endpoint)) });
  async function landLate(matches) {
    const late = calls.filter(matches);
    expect(late).not.toEqual([]);
    for (const call of late) await pombo.world.engines.endpoint(call);
  }
  return { pombo, world: pombo.world, landLate, holdNext };
}

const updating = (attribute) => (call) =>
  callOn('UpdateItem', 'entries#')(call) && call.input.UpdateExpression.startsWith(`SET #${attribute} =`);

test('deleted resources do not come back, and their tombstones go within the hour', async () => {
  const { pombo, world, landLate } = await start();
  await pombo.createSchema('order', { type: 'AVRO', definition: '"int"' });
  await pombo.createPair();
  await pombo.createSnapshot('saved', 'billing');
  await pombo.deleteSnapshot('saved');
  await pombo.deleteSubscription('billing');
  await pombo.deleteTopic('orders');
  await pombo.onSchema('deleteSchema', 'order');
  await landLate((call) => callOn('PutItem', 'resources#')(call) && !call.input.Item.isTombstone);
  await expectRefusal(pombo.getSnapshot('saved'), 'NOT_FOUND');
  await expectRefusal(pombo.getSubscription('billing'), 'NOT_FOUND');
  await expectRefusal(pombo.getTopic('orders'), 'NOT_FOUND');
  await expectRefusal(pombo.onSchema('getSchema', 'order'), 'NOT_FOUND');
  expect((await pombo.publisher.listTopics({ project: pombo.project }))[0]).toEqual([]);
  await world.expire(world.clock.nowMs() + HOUR + 1000);
  const { body } = await world.dynamodb('Scan', {});
  expect(body.Items.filter(({ pk }) => pk.S.startsWith('resources#'))).toEqual([]);
});

const ORDERED_ONCE = { enableMessageOrdering: true, enableExactlyOnceDelivery: true };

test('under exactly-once, an ordered message that is put back stays acked, however long nobody pulls', async () => {
  const { pombo, world, landLate } = await start();
  await pombo.createPair(ORDERED_ONCE);
  await pombo.publish('orders', keyed('k', ['acked']));
  await pombo.drain('billing');
  await landLate((call) => callOn('PutItem', 'entries#')(call) && call.input.Item.body);
  world.clock.advance(6 * DAY);
  await world.expire();
  await pombo.publish('orders', keyed('k', ['next']));
  expect(texts(await pombo.drain('billing'))).toEqual(['next']);
});

test('a repeated ack is confirmed while a pull has leased the copy that was put back', async () => {
  const { pombo, landLate, holdNext } = await start();
  await pombo.createPair(ORDERED_ONCE);
  await pombo.publish('orders', keyed('k', ['acked']));
  const received = await pombo.drain('billing');
  await landLate((call) => callOn('PutItem', 'entries#')(call) && call.input.Item.body);
  await pombo.publish('orders', keyed('k', ['next']));
  const readingTombstone = holdNext(({ action, input }) => action === 'GetItem' && input.Key.pk.S.includes('#acked#'));
  const pulling = pombo.pullNow('billing');
  const release = await readingTombstone;
  await pombo.ack('billing', received).finally(release);
  expect(texts(await pulling)).toEqual(['next']);
});

test("a tombstone at format 2's key confirms its ack, and keeps its message from coming back", async () => {
  const { pombo, world, landLate } = await start();
  await pombo.createPair(ORDERED_ONCE);
  await pombo.publish('orders', keyed('k', ['acked']));
  const received = await pombo.drain('billing');
  const [{ pk, sk, ...tombstone }] = await world.items('entries#');
  const oldKey = entryKey({ backlogId: pk.S.split('#')[1], batch: parseEntryKey(sk.S).batch });
  await world.dynamodb('DeleteItem', { Key: { pk, sk } });
  await world.dynamodb('PutItem', { Item: { ...tombstone, pk: { S: oldKey.pk }, sk } });
  await pombo.ack('billing', received);
  await landLate((call) => callOn('PutItem', 'entries#')(call) && call.input.Item.body);
  await pombo.publish('orders', keyed('k', ['next']));
  expect(texts(await pombo.drain('billing'))).toEqual(['next']);
});

test('under exactly-once, a letter that is put back is not redriven twice', async () => {
  const { pombo, landLate } = await start();
  await pombo.createTopic('dead');
  await pombo.createSubscription('morgue', 'dead', ORDERED_ONCE);
  await pombo.createPair({ deadLetterPolicy: { deadLetterTopic: pombo.topic('dead') } });
  const { backlogId } = await pombo.context.store.subscriptions.get(pombo.subscription('morgue'));
  await pombo.publish('orders', keyed('k', ['letter']));
  await deadLetter(pombo, 'billing', await pombo.pullNow('billing'), 'bad');
  await operate(pombo, 'morgue', 'redrive');
  await landLate((call) => callOn('PutItem', `entries#${backlogId}`)(call) && call.input.Item.body);
  await operate(pombo, 'morgue', 'redrive');
  expect([texts(await pombo.drain('billing')), await operate(pombo, 'morgue', 'peek')]).toEqual([['letter'], {}]);
});

test("a merge of two copies does not take back a later merge's messages", async () => {
  const { pombo, landLate } = await start();
  await pombo.createPair();
  await pombo.publish('orders', ['a', 'b', 'c']);
  for (const id of ['abc', 'bc']) {
    await pombo.createSnapshot(`has-${id}`, 'billing');
    await pombo.ack('billing', await pombo.pullNow('billing', 1));
  }
  // The archive begins with the last message, and each seek adds what its snapshot has.
  await pombo.updateSubscription('billing', { retainAckedMessages: true });
  for (const id of ['bc', 'abc']) await pombo.seekToSnapshot('billing', `has-${id}`);
  await pombo.drain('billing');
  await landLate(
    (call) =>
      updating('members')(call) &&
      JSON.stringify(call.input).includes('"1-2"}') &&
      !JSON.stringify(call.input).includes('"0-2"'),
  );
  await pombo.seekToTime('billing', 0);
  expect(texts(await pombo.drain('billing'))).toEqual(['a', 'b', 'c']);
});

test('the mending of a damaged copy leaves nothing once its message is acked', async () => {
  const { pombo, world, landLate } = await start();
  await pombo.createPair({}, { messageRetentionDuration: { seconds: 3600 } });
  await pombo.publish('orders', ['a']);
  const archived = (await world.items('entries#')).find((item) => !item.dueShard);
  await world.dynamodb('PutItem', { Item: { ...archived, body: { M: { inline: { B: 'AAAA' } } } } });
  await pombo.seekToTime('billing', 0);
  expect(texts(await pombo.drain('billing'))).toEqual(['a']);
  const before = await world.items('entries#');
  await landLate(updating('body'));
  expect(await world.items('entries#')).toEqual(before);
});

test("a push worker's acquisition and renewal do not cut its lease short", async () => {
  const { pombo, world, landLate } = await start();
  const address = { subscription: pombo.subscription('billing'), backlogId: 'backlog' };
  await pombo.context.store.pushStates.ensure(address, { isNewEndpoint: false });
  const lease = await WorkerLease.acquire(pombo.context, address, 0);
  for (let renewals = 0; renewals < 2; renewals++) {
    world.clock.advance(20 * SECOND);
    expect(await lease.renew()).toBe(true);
  }
  const latest = String(lease.state.runningUntilMs);
  await landLate((call) => callOn('UpdateItem', 'push#')(call) && !JSON.stringify(call.input).includes(latest));
  world.clock.advance(20 * SECOND);
  expect(await WorkerLease.acquire(pombo.context, address, 0)).toBeUndefined();
});

test('a late tombstone does not damage an entry that a late put has brought back', async () => {
  const { pombo, landLate } = await start();
  await pombo.createPair();
  await pombo.publish('orders', ['a']);
  const received = await pombo.pullExactly('billing', 1);
  const { entries } = pombo.context.store;
  const [{ pk, sk }] = await pombo.world.items('entries#');
  const delivered = await entries.get({ backlogId: pk.S.split('#')[1], ...parseEntryKey(sk.S) });
  await pombo.ack('billing', received);
  await landLate(callOn('PutItem', 'entries#'));
  await entries.tombstone(delivered, new Map(), pombo.clock.nowMs());
  expect(texts(await pombo.drain('billing'))).toEqual(['a']);
});

test.each([
  ['more messages', [0], 1],
  ['some still fresh', [0, 1, 2], 2],
])('a late tombstone spares a copy of its entry that has %s', async (_, members, pulledCount) => {
  const pombo = await startPombo();
  await pombo.createPair();
  await pombo.publish('orders', [...'abc']);
  const { entries } = pombo.context.store;
  const [{ pk, sk }] = await pombo.world.items('entries#');
  const whole = await entries.get({ backlogId: pk.S.split('#')[1], ...parseEntryKey(sk.S) });
  await entries.delete(whole);
  await entries.add(whole, { body: whole.body, members }, { kind: 'pulled' });
  const received = await pombo.pullExactly('billing', members.length);
  const delivered = await entries.get(whole);
  await pombo.ack('billing', received);
  await entries.add(whole, { body: whole.body, members: [0, 1, 2] }, { kind: 'pulled' });
  await pombo.pullExactly('billing', pulledCount);
  await entries.tombstone(delivered, new Map(), pombo.clock.nowMs());
  expect(texts(await pombo.drain('billing'))).toEqual([...'abc'].slice(pulledCount));
});

test('a late lease does not damage a copy of its entry that has fewer messages', async () => {
  const pombo = await startPombo();
  await pombo.createPair();
  await pombo.publish('orders', [...'abcde']);
  const { entries } = pombo.context.store;
  const [{ pk, sk }] = await pombo.world.items('entries#');
  const whole = await entries.get({ backlogId: pk.S.split('#')[1], ...parseEntryKey(sk.S) });
  await entries.delete(whole);
  await entries.add(whole, { body: whole.body, members: [3, 4] }, { kind: 'pulled' });
  for (const token of ['first', 'second'])
    await entries.leaseFresh(whole, { token, endsAtMs: pombo.clock.nowMs() }, 2, false);
  expect(texts(await pombo.drain('billing'))).toEqual(['d', 'e']);
});
