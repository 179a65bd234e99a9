import { beforeEach, describe, expect, test } from 'vitest';
import { expectRefusal } from '../support/assertions.js';
import { attempts, backoff, keyed, numbered, TRANSPORTS, texts } from '../support/google.js';
import { connect } from './target.js';

const DAY = { seconds: 86_400 };
const FAR_FUTURE_MS = Date.UTC(2200, 0);

describe.each(TRANSPORTS)('over %s', (transport) => {
  let pombo;
  beforeEach(async ({ skip }) => {
    pombo = await connect(transport, skip);
  });

  /** Receives and acks exactly these messages. */
  async function expectBacklog(id, expected, { inOrder } = {}) {
    const received = [];
    while (received.length < expected.length) {
      const some = await pombo.pull(id);
      await pombo.ack(id, some);
      received.push(...texts(some));
    }
    expect(inOrder ? received : received.sort()).toEqual(inOrder ? expected : [...expected].sort());
    expect(await pombo.pullNow(id)).toEqual([]);
  }

  test.each([false, true])(
    'a snapshot keeps just the unacked part of a batch, and what follows (ordered: %s)',
    async (enableMessageOrdering) => {
      await pombo.createPair({ enableMessageOrdering });
      await pombo.publish('orders', keyed('k', numbered(6)));
      await pombo.ack('billing', (await pombo.pull('billing', 4)).slice(0, 2));
      await pombo.createSnapshot('saved', 'billing');
      await pombo.publish('orders', keyed('k', ['later']));
      const expected = [...numbered(6).slice(2), 'later'];
      for (const _ of numbered(2)) {
        await pombo.seekToSnapshot('billing', 'saved');
        await expectBacklog('billing', expected, { inOrder: enableMessageOrdering });
      }
    },
  );

  test("a snapshot outlives its source and serves another subscription, under that one's filter and order", async () => {
    await pombo.createPair({ filter: 'attributes:old' });
    const message = (data, attributes) => ({ data, attributes, orderingKey: 'k' });
    await pombo.publish('orders', [message('a', { old: '', wanted: '' }), message('b', { old: '' })]);
    await pombo.createSnapshot('saved', 'billing');
    await pombo.deleteSubscription('billing');
    for (const text of ['c', 'd', 'e'])
      await pombo.publish('orders', [message(text, { wanted: '' }), message('unwanted')]);
    await pombo.createSubscription('audit', 'orders', { filter: 'attributes:wanted', enableMessageOrdering: true });
    await pombo.deleteTopic('orders');
    await pombo.seekToSnapshot('audit', 'saved');
    await expectBacklog('audit', ['a', 'c', 'd', 'e'], { inOrder: true });
    expect((await pombo.getSnapshot('saved')).topic).toBe('_deleted-topic_');
    await expectRefusal(pombo.createSnapshot('other', 'audit'), 'FAILED_PRECONDITION', 'deleted');
  });

  test('snapshots are read, listed, labelled and deleted', async () => {
    await pombo.createPair({ retainAckedMessages: true });
    const created = await pombo.createSnapshot('one', 'billing', { labels: { a: 'b' } });
    await pombo.createSnapshot('two', 'billing');
    expect(created).toMatchObject({ name: pombo.snapshot('one'), topic: pombo.topic('orders'), labels: { a: 'b' } });
    await expectRefusal(pombo.createSnapshot('one', 'billing'), 'ALREADY_EXISTS');
    const update = (paths) =>
      pombo.subscriber.updateSnapshot({ snapshot: { name: created.name, labels: { c: 'd' } }, updateMask: { paths } });
    await update(['labels']);
    await expectRefusal(update(['expire_time']), 'INVALID_ARGUMENT', 'is not mutable');
    await pombo.deleteSnapshot('two');
    await expectRefusal(pombo.getSnapshot('two'), 'NOT_FOUND');
    expect((await pombo.subscriber.listSnapshots({ project: pombo.project }))[0]).toEqual([
      { ...created, labels: { c: 'd' } },
    ]);
    expect((await pombo.publisher.listTopicSnapshots({ topic: pombo.topic('orders') }))[0]).toEqual([created.name]);
    expect(await pombo.subscriptionsOf('orders')).toEqual([pombo.subscription('billing')]);
  });

  test('a seek back brings acked messages only where they were retained', async () => {
    await pombo.createPair();
    await pombo.publish('orders', ['acked before', 'waiting']);
    await pombo.ack('billing', await pombo.pull('billing', 1));
    await pombo.seekToTime('billing', 0);
    await pombo.updateSubscription('billing', { retainAckedMessages: true });
    await pombo.publish('orders', ['new']);
    await expectBacklog('billing', ['waiting', 'new']);
    await pombo.seekToTime('billing', 0);
    await expectBacklog('billing', ['waiting', 'new']);
  });

  test("a topic's retention reaches messages older than the subscription", async () => {
    await pombo.createTopic('orders');
    await pombo.publish('orders', ['too early']);
    await pombo.updateTopic('orders', { messageRetentionDuration: DAY });
    await pombo.publish('orders', ['retained']);
    const created = await pombo.createSubscription('billing', 'orders');
    expect(created.topicMessageRetentionDuration.seconds).toBe('86400');
    await pombo.seekToTime('billing', 0);
    await expectBacklog('billing', ['retained']);
  });

  test('a seek ahead drops the backlog, but not what is published next', async () => {
    await pombo.createPair();
    await pombo.publish('orders', ['leased', 'waiting']);
    const leased = await pombo.pull('billing', 1);
    await pombo.seekToTime('billing', FAR_FUTURE_MS);
    await pombo.nack('billing', leased);
    await pombo.publish('orders', ['next']);
    await expectBacklog('billing', ['next']);
  });

  test('a seek resets attempts and backoff, and voids earlier ack ids', async () => {
    await pombo.createPair({ enableExactlyOnceDelivery: true, ...backoff(600, 600), ...(await pombo.createMorgue()) });
    await pombo.publish('orders', ['nacked', 'leased']);
    const [nacked, leased] = await pombo.pullExactly('billing', 2);
    await pombo.nack('billing', [nacked]);
    await pombo.seekToTime('billing', 0);
    await expectRefusal(pombo.ack('billing', [leased]), 'INVALID_ARGUMENT');
    expect(attempts(await pombo.pullExactly('billing', 2))).toEqual([1, 1]);
  });

  test('a bad target or retention is refused, and changes nothing', async () => {
    await pombo.createPair();
    await pombo.createMorgue();
    await pombo.createSnapshot('foreign', 'morgue');
    await pombo.publish('orders', ['a']);
    await expectRefusal(pombo.seekToSnapshot('billing', 'foreign'), 'FAILED_PRECONDITION', 'another topic');
    await expectRefusal(pombo.seekToSnapshot('billing', 'missing'), 'NOT_FOUND', 'resource=missing');
    await expectRefusal(pombo.onSubscription('seek', 'billing'), 'INVALID_ARGUMENT', 'No target');
    await expectRefusal(pombo.createSnapshot('saved', 'missing'), 'NOT_FOUND');
    for (const seconds of [599, 31 * 86_400 + 1]) {
      await expectRefusal(pombo.updateTopic('orders', { messageRetentionDuration: { seconds } }), 'INVALID_ARGUMENT');
    }
    await expectBacklog('billing', ['a']);
    await pombo.detach('billing');
    await expectRefusal(pombo.seekToTime('billing', 0), 'FAILED_PRECONDITION', 'detached');
    await expectRefusal(pombo.createSnapshot('saved', 'billing'), 'FAILED_PRECONDITION', 'detached');
  });
});
