import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { describe, expect, test } from 'vitest';
import { SECOND, TestClock } from '../../support/clock.js';
import { ackIds, CODE, numbered, texts } from '../../support/google.js';
import { createMeter } from '../../support/meter.js';
import { sized } from '../../support/sizes.js';
import { holdNext } from '../../support/table-calls.js';
import { startPombo, testOnAws } from '../../support/world.js';

/** Timers fire only when the clock is advanced, so a message that arrives was found by a wake-up, not a poll. */
async function start(options) {
  const pombo = await startPombo({ transport: 'grpc', clock: new TestClock({ realUnderMs: 0 }), ...options });
  await pombo.createPair();
  return pombo;
}

async function openStreams(pombo, count, request) {
  const streams = numbered(count).map(() => pombo.openStream('billing', request));
  await Promise.all(streams.map((stream) => stream.ping()));
  return streams;
}

test('a stream gets the backlog, is woken by a publish, and carries the properties in every response', async () => {
  const pombo = await start();
  await pombo.publish('orders', ['before']);
  const stream = pombo.openStream('billing', { protocolVersion: 1 });
  expect(texts(await stream.take(1))).toEqual(['before']);
  await stream.ping();
  await pombo.publish('orders', ['after']);
  expect(texts(await stream.take(1))).toEqual(['after']);
  const properties = { exactlyOnceDeliveryEnabled: false, messageOrderingEnabled: false };
  expect(stream.responses.map((response) => response.subscriptionProperties)).toEqual(Array(3).fill(properties));
  stream.call.end();
  expect((await stream.ended).code).toBe(0);
});

test("the stream's deadline replaces the subscription's, can change, and outlasts the stream", async () => {
  const pombo = await start();
  const [stream] = await openStreams(pombo, 1, { streamAckDeadlineSeconds: 30 });
  await pombo.publish('orders', ['thirty']);
  await stream.take(1);
  stream.write({ streamAckDeadlineSeconds: 60 });
  await stream.until(() => stream.responses.length === 3);
  await pombo.publish('orders', ['sixty']);
  await stream.take(1);
  stream.call.end();
  await stream.ended;
  for (const expected of ['thirty', 'sixty']) {
    pombo.clock.advance(30 * SECOND - 1);
    expect(await pombo.pullNow('billing')).toEqual([]);
    pombo.clock.advance(1);
    expect(texts(await pombo.drain('billing'))).toEqual([expected]);
  }
});

test('acks, extensions and nacks travel on the stream', async () => {
  const pombo = await start();
  await pombo.publish('orders', ['acked', 'extended', 'nacked', 'expired']);
  const stream = pombo.openStream('billing');
  const [acked, extended, nacked] = ackIds(await stream.take(4));
  stream.write({ ackIds: [acked], modifyDeadlineAckIds: [extended, nacked], modifyDeadlineSeconds: [600, 0] });
  const again = await stream.take(1);
  expect(texts(again)).toEqual(['nacked']);
  stream.write({ ackIds: ackIds(again) });
  stream.call.end();
  await stream.ended;
  pombo.clock.advance(10 * SECOND);
  expect(texts(await pombo.pullNow('billing'))).toEqual(['expired']);
});

describe('flow control', () => {
  async function fullStream(limits, messages = numbered(5)) {
    const pombo = await start();
    await pombo.publish('orders', messages);
    const stream = pombo.openStream('billing', limits);
    const received = await stream.take(2);
    await expectFull(pombo, stream);
    return { pombo, stream, received };
  }

  async function expectFull(pombo, stream) {
    await pombo.clock.whenSleeping(1);
    await stream.ping();
    expect(stream.waiting).toEqual([]);
  }

  test.each(['ack', 'nack'])('stops at the message limit, until a unary %s makes room', async (settle) => {
    const { pombo, stream, received } = await fullStream({ maxOutstandingMessages: 2 });
    await pombo[settle]('billing', [received[0]]);
    await stream.take(1);
    await expectFull(pombo, stream);
  });

  test('stops at the byte limit, which one message may cross', async () => {
    const messages = numbered(4).map(() => randomBytes(1000));
    const { pombo, stream, received } = await fullStream({ maxOutstandingBytes: 1500 }, messages);
    stream.write({ ackIds: ackIds(received.slice(1)) });
    await stream.take(1);
    await expectFull(pombo, stream);
  });

  test('learns of acks and extensions that went to another instance, and of expiry', async () => {
    const { pombo, stream, received } = await fullStream({ maxOutstandingMessages: 2 });
    const other = await pombo.world.startServer();
    await other.ack('billing', [received[0]]);
    await other.extend('billing', [received[1]], 600);
    pombo.clock.advance(SECOND);
    await stream.take(1);
    await expectFull(pombo, stream);
    pombo.clock.advance(10 * SECOND);
    await stream.take(1);
    await expectFull(pombo, stream);
  });

  test('leaves the backlog to others when a client stops reading', async () => {
    const pombo = await startPombo({ transport: 'grpc' });
    await pombo.createPair();
    const stalled = (await pombo.subscriber.subscriberStub).streamingPull().on('error', () => {});
    stalled.once('data', () => stalled.pause());
    stalled.write({ subscription: pombo.subscription('billing'), streamAckDeadlineSeconds: 600 });
    const data = Buffer.alloc(1_000_000);
    for (const _ of numbered(60)) await pombo.publish('orders', [data]);
    expect((await pombo.drain('billing')).length).toBeGreaterThan(30);
    stalled.cancel();
  });
});

test.each([100, 1000])('four streams each get a share of %i messages', async (count) => {
  const pombo = await start();
  const streams = await openStreams(pombo, 4);
  await pombo.clock.whenSleeping(1);
  await pombo.publish('orders', numbered(count));
  await Promise.all(streams.map((stream) => stream.until(() => stream.waiting.length >= count / 20)));
  const total = () => streams.flatMap((stream) => stream.waiting);
  await Promise.race(streams.map((stream) => stream.until(() => total().length === count)));
  expect(texts(total()).sort()).toEqual(numbered(count).sort());
});

testOnAws("a subscription's streams share one poll, which backs off and finds another instance's publish", async () => {
  const meter = createMeter();
  const pombo = await start({ through: meter.through });
  const streams = await openStreams(pombo, 20);
  const idle = async (ms) => {
    for (let passed = 0; passed < ms; passed += 25) {
      pombo.clock.advance(25);
      await pombo.getTopic('orders');
      meter.calls -= 1;
    }
  };
  await idle(2 * SECOND);
  meter.reset();
  await idle(5 * SECOND);
  expect(meter.calls).toBeGreaterThanOrEqual(8);
  expect(meter.calls).toBeLessThanOrEqual(12);
  await (await pombo.world.startServer()).publish('orders', ['elsewhere']);
  pombo.clock.advance(SECOND);
  expect(texts(await Promise.any(streams.map((stream) => stream.take(1))))).toEqual(['elsewhere']);
});

test.each([
  ['deleteSubscription', 'NOT_FOUND'],
  ['detach', 'FAILED_PRECONDITION'],
])('%s ends every stream, full or waiting, with %s', async (method, status) => {
  const pombo = await startPombo({ transport: 'grpc' });
  await pombo.createPair();
  await pombo.publish('orders', ['a']);
  const full = pombo.openStream('billing', { maxOutstandingMessages: 1 });
  await full.take(1);
  const streams = [full, ...(await openStreams(pombo, 3))];
  await pombo[method]('billing');
  for (const stream of streams) expect((await stream.ended).code).toBe(CODE[status]);
});

test.each([
  [{ subscription: '' }, undefined, 'Invalid resource name'],
  [{ streamAckDeadlineSeconds: 0 }, undefined, 'ack_deadline=0'],
  [{ ackIds: ['junk'] }, undefined, 'invalid ack ID'],
  [{}, { ackIds: ['junk'] }, 'invalid ack ID'],
  [{}, { streamAckDeadlineSeconds: 601 }, 'ack_deadline=601'],
  [{}, { modifyDeadlineAckIds: ['x'], modifyDeadlineSeconds: [-1] }, 'ack_deadline=-1'],
  [{}, { modifyDeadlineAckIds: ['x'] }, 'same length'],
  [{}, { maxOutstandingMessages: 5 }, 'first request'],
])('the requests %j and %j end their stream alone', async (first, later, cause) => {
  const pombo = await start();
  const [bystander] = await openStreams(pombo, 1);
  const stream = pombo.openStream('billing', first);
  if (later) stream.write(later);
  expect(await stream.ended).toMatchObject({ code: CODE.INVALID_ARGUMENT, details: expect.stringContaining(cause) });
  await pombo.publish('orders', ['a']);
  expect(texts(await bystander.take(1))).toEqual(['a']);
});

test('stopping ends streams with UNAVAILABLE, finishes a publish, and gives back what was leased but not sent', async () => {
  const pombo = await start();
  await pombo.publish('orders', ['unsent']);
  const held = [holdNext('update', 'entries#'), holdNext('put', 'entries#')];
  const stream = pombo.openStream('billing');
  const published = pombo.publish('orders', ['in flight']);
  const releases = await Promise.all(held);
  const closed = pombo.listener.close();
  for (const release of releases) release();
  await Promise.all([closed, published]);
  expect((await stream.ended).code).toBe(CODE.UNAVAILABLE);
  expect(texts(await (await pombo.world.startServer()).drain('billing'))).toEqual(['unsent', 'in flight']);
});

const DROPPED = sized(100, 500);

test(`${DROPPED} dropped streams leave no timer, no waiter and no tracked message`, async () => {
  const pombo = await start();
  const warnings = [];
  const onWarning = (warning) => warnings.push(warning);
  process.on('warning', onWarning);
  await pombo.publish('orders', numbered(50));
  const streams = await openStreams(pombo, DROPPED, { maxOutstandingMessages: 1 });
  await pombo.clock.whenSleeping(50 + 1);
  expect(pombo.context.flowControl.trackedCount).toBe(50);
  for (const stream of streams) stream.call.cancel();
  await pombo.clock.whenSleeping(0);
  await pombo.listener.close();
  process.off('warning', onWarning);
  expect([pombo.context.flowControl.trackedCount, pombo.context.waitingRoom.isEmpty, warnings]).toEqual([0, true, []]);
});

test('streams take turns at a trickle, however many empty polls come between', async () => {
  const pombo = await start();
  const streams = await openStreams(pombo, 2);
  for (const [round, text] of numbered(6).entries()) {
    await pombo.clock.whenSleeping(1);
    pombo.clock.advance(25);
    await Promise.all(streams.map((stream) => stream.ping()));
    await pombo.publish('orders', [text]);
    const hasArrived = () => streams.flatMap((stream) => stream.waiting).length > round;
    await Promise.any(streams.map((stream) => stream.until(hasArrived)));
    await Promise.all(streams.map((stream) => stream.ping()));
  }
  expect(streams.map((stream) => stream.waiting.length)).toEqual([3, 3]);
});

test('acks on a stream are heard while its client is not reading', async () => {
  const pombo = await startPombo({ transport: 'grpc' });
  await pombo.createPair();
  await pombo.publish('orders', ['first']);
  const stalled = (await pombo.subscriber.subscriberStub).streamingPull().on('error', () => {});
  stalled.write({ subscription: pombo.subscription('billing'), streamAckDeadlineSeconds: 600 });
  const [{ receivedMessages }] = await once(stalled, 'data');
  stalled.pause();
  for (const _ of numbered(40)) await pombo.publish('orders', [Buffer.alloc(200_000)]);
  const acked = holdNext('delete', 'entries#');
  stalled.write({});
  stalled.write({ ackIds: ackIds(receivedMessages) });
  await expect(acked.then((release) => release())).resolves.toBeUndefined();
  stalled.cancel();
});
