import { randomBytes } from 'node:crypto';
import { beforeEach, describe, expect, test } from 'vitest';
import { expectRefusal } from '../support/assertions.js';
import { ackIds, numbered, TRANSPORTS, texts } from '../support/google.js';
import { connect } from './target.js';

describe.each(TRANSPORTS)('over %s', (transport) => {
  let pombo;
  beforeEach(async ({ skip }) => {
    pombo = await connect(transport, skip);
    await pombo.createPair({ ackDeadlineSeconds: 600 });
  });

  test('a message arrives as it was published, with an id and a time from the server', async () => {
    const sent = {
      data: randomBytes(3000),
      attributes: { città: 'São Paulo 🐦', empty: '', constructor: 'c', googclient_traceparent: '00' },
      orderingKey: 'key',
    };
    const [id] = await pombo.publish('orders', [{ ...sent, messageId: 'mine', publishTime: { seconds: 1 } }]);
    const [{ message, ackId, deliveryAttempt }] = await pombo.pull('billing');
    expect({ ...message, data: Buffer.from(message.data) }).toMatchObject({ ...sent, messageId: id });
    expect(id).toMatch(/^\d{16}$/);
    expect(Number(message.publishTime.seconds)).toBeGreaterThan(1e9);
    expect(ackId.length).toBeLessThanOrEqual(164);
    expect(deliveryAttempt).toBe(0);
  });

  test('every subscription gets what was published after it was made, and acks on its own', async () => {
    await pombo.publish('orders', ['early']);
    await pombo.createSubscription('audit', 'orders');
    await pombo.publish('orders', ['late']);
    const billed = await pombo.pullExactly('billing', 2);
    await pombo.ack('billing', billed);
    expect(texts(billed).sort()).toEqual(['early', 'late']);
    expect(texts(await pombo.pull('audit'))).toEqual(['late']);
  });

  test('many publishers and many workers share a subscription, and each message goes to one worker', async () => {
    const batches = numbered(6, 'p').map((publisher) => numbered(50, `${publisher}-`));
    const ids = (await Promise.all(batches.map((batch) => pombo.publish('orders', batch)))).flat();
    expect(new Set(ids).size).toBe(300);
    const shares = await Promise.all(numbered(10).map(() => pombo.pullExactly('billing', 30)));
    expect(texts(shares.flat()).sort()).toEqual(batches.flat().sort());
    expect(await pombo.pullNow('billing')).toEqual([]);
  });

  test('a pull returns at most what was asked for, and never over 1,000', async () => {
    await pombo.publish('orders', numbered(1000));
    await pombo.publish('orders', numbered(200, 'n'));
    expect((await pombo.pull('billing', 150)).length).toBeLessThanOrEqual(150);
    expect((await pombo.pull('billing', 5000)).length).toBeLessThanOrEqual(1000);
  });

  test('a nack brings back that message alone, under the same id', async () => {
    const ids = await pombo.publish('orders', ['a', 'b', 'c']);
    const [a, b] = await pombo.pullExactly('billing', 3);
    await pombo.ack('billing', [a]);
    await pombo.nack('billing', [a, b]);
    const again = await pombo.pull('billing');
    expect(again.map(({ message }) => message.messageId)).toEqual([ids[1]]);
    expect(again[0].ackId).not.toBe(b.ackId);
  });

  test("an earlier delivery's nack does nothing, and its ack still counts", async () => {
    await pombo.publish('orders', ['a', 'b']);
    const [first] = await pombo.pullExactly('billing', 2);
    await pombo.nack('billing', [first]);
    const second = await pombo.pull('billing');
    await pombo.nack('billing', [first]);
    expect(await pombo.pullNow('billing')).toEqual([]);
    await pombo.ack('billing', [first, first]);
    await pombo.nack('billing', second);
    expect(await pombo.pullNow('billing')).toEqual([]);
  });

  test('the messages of one pull can be acked and nacked one by one, all at once', async () => {
    await pombo.publish('orders', numbered(60));
    const received = await pombo.pullExactly('billing', 60);
    await Promise.all(received.map((one, index) => (index % 2 ? pombo.nack : pombo.ack)('billing', [one])));
    const again = await pombo.pullExactly('billing', 30);
    expect(texts(again)).toEqual(texts(received.filter((_, index) => index % 2)));
    await pombo.nack('billing', received);
    expect(await pombo.pullNow('billing')).toEqual([]);
  });

  test('a message larger than a DynamoDB item arrives whole', async () => {
    const data = randomBytes(1_500_000);
    await pombo.publish('orders', ['before', data, 'after']);
    const received = await pombo.pullExactly('billing', 3);
    expect(received.filter(({ message }) => data.equals(message.data))).toHaveLength(1);
  });

  test.each([
    ['no messages', [], 'message_count is too small'],
    ['1,001 messages', numbered(1001), 'message_count is too large'],
    ['an empty message', ['ok', {}], 'One or more messages in the publish request is empty.'],
    [
      '101 attributes',
      [{ attributes: Object.fromEntries(numbered(101).map((key) => [key, ''])) }],
      'too many attributes',
    ],
    ['a reserved key', ['ok', { attributes: { GoogThing: '' } }], 'attribute key that is not valid (key=GoogThing)'],
    ['an empty key', [{ attributes: { '': 'v' } }], 'attribute key that is not valid'],
    ['a long key', [{ attributes: { ['é'.repeat(129)]: '' } }], 'attribute key that is not valid'],
    ['a long value', [{ attributes: { k: 'é'.repeat(513) } }], 'value that is too large'],
    ['a long ordering key', [{ data: 'a', orderingKey: 'k'.repeat(1025) }], 'ordering_key is too large'],
  ])('a publish with %s fails whole', async (_, messages, cause) => {
    await expectRefusal(pombo.publish('orders', messages), 'INVALID_ARGUMENT', cause);
    expect(await pombo.pullNow('billing')).toEqual([]);
  });

  test('a publish needs its topic, and one ordering key', async () => {
    await expectRefusal(pombo.publish('missing', ['a']), 'NOT_FOUND', 'resource=missing');
    const mixed = pombo.publish('orders', ['a', { data: 'b', orderingKey: 'k' }]);
    await expectRefusal(mixed, 'FAILED_PRECONDITION', 'In a single publish request');
  });

  test('bad ack ids, deadlines and counts are refused, and change nothing', async () => {
    await pombo.createSubscription('audit', 'orders');
    await pombo.publish('orders', ['a']);
    const received = await pombo.pull('billing');
    const [id] = ackIds(received);
    const refuse = (call, cause) => expectRefusal(call, 'INVALID_ARGUMENT', cause);
    await refuse(pombo.ack('billing', []), 'not specified an ack ID');
    await refuse(pombo.ack('billing', [...received, { ackId: 'junk' }]), 'invalid ack ID to the service (ack_id=junk)');
    await refuse(pombo.ack('billing', [{ ackId: id.slice(0, -1) }]), 'invalid ack ID');
    await refuse(pombo.ack('audit', received), 'does not belong to the given ack ID');
    await refuse(pombo.ack('billing', Array(9000).fill(received[0])), 'exceeds the limit: 524288 bytes');
    await refuse(pombo.extend('billing', received, 601), 'ack_deadline=601');
    await refuse(pombo.extend('billing', received, -1), 'ack_deadline=-1');
    await refuse(pombo.pull('billing', 0), '(argument=max_messages)');
    await pombo.nack('billing', received);
    expect(texts(await pombo.pull('billing'))).toEqual(['a']);
  });
});
