// Subscriptions that write to S3, through the real SDK.
import avro from 'avsc';
import { expect, test } from 'vitest';
import { MINUTE } from '../../support/clock.js';
import { linesOf, readAvro, startExporting, toBucket } from '../../support/exporting.js';
import { awsError, crashSwitch, gate } from '../../support/faults.js';
import { CODE, keyed, numbered, TRANSPORTS, texts } from '../../support/google.js';
import { operate, REASON } from '../../support/operations.js';
import { OBEDIENT, transforming } from '../../support/transforms.js';
import { publishSingly, startPombo } from '../../support/world.js';

const QUICKLY = { maxDuration: { seconds: 60 } };

async function start(config, settings, options) {
  const pombo = await startExporting(options);
  await pombo.createPair({ ...toBucket({ ...QUICKLY, ...config }), ...settings });
  return pombo;
}

async function statesOf(pombo) {
  const { state, cloudStorageConfig } = await pombo.getSubscription('billing');
  return [state, cloudStorageConfig.state];
}

const isEmpty = async (pombo) => (await operate(pombo, 'billing', 'peek')).messages === undefined;

test.each(TRANSPORTS)(
  "over %s, a file has Google's name and closes after five minutes, with few wake-ups",
  async (transport) => {
    const pombo = await startExporting();
    const client = await pombo.world.startServer({ transport });
    await pombo.createPair();
    const created = await client.updateSubscription(
      'billing',
      toBucket({ filenamePrefix: 'é a/', filenameSuffix: '.txt' }),
    );
    expect(created).toMatchObject({ ackDeadlineSeconds: 300, cloudStorageConfig: { state: 'ACTIVE' } });
    for (const data of numbered(145)) {
      await pombo.publish('orders', [data]);
      await pombo.runFor(2000);
    }
    expect(pombo.files.size).toBe(0);
    await pombo.runFor(11_000);
    expect([...pombo.files.keys()]).toEqual([
      expect.stringMatching(/^é a\/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\+00:00_\w+\.txt$/),
    ]);
    expect(linesOf(pombo.files)).toEqual(numbered(145));
    await pombo.runFor();
    expect([await isEmpty(pombo), pombo.queue.sent < 50]).toEqual([true, true]);
    await expect(client.pullNow('billing')).rejects.toThrow('writes to a bucket');
  },
);

test('full files are written at once, and the rest waits for its time', async () => {
  const pombo = await start({ maxMessages: 1000, filenameDatetimeFormat: 'YY/MM/DD/hh_mm_ssZ-' });
  for (const prefix of 'abc') await pombo.publish('orders', numbered(700, prefix));
  await pombo.runFor(5000);
  const sizes = () => [...pombo.files.values()].map((file) => linesOf([file]).length);
  expect(sizes()).toEqual([1000, 1000]);
  expect([...pombo.files.keys()][0]).toMatch(/^(\d\d\/){3}\d\d_\d\d_\d\dZ-[0-9a-z]+$/);
  await pombo.runFor();
  expect([sizes(), new Set(linesOf(pombo.files)).size]).toEqual([[1000, 1000, 100], 2100]);
});

test('only a single large message exceeds maxBytes', async () => {
  const pombo = await start({ maxBytes: 1000, avroConfig: {} });
  const sent = [...numbered(30).map((id) => id.padEnd(100)), 'x'.repeat(3000)];
  await pombo.publish('orders', sent);
  await pombo.runFor();
  const read = await Promise.all([...pombo.files.values()].map(async (file) => ({ ...(await readAvro(file)), file })));
  expect(read.flatMap(({ records }) => records.map(({ data }) => String(data))).sort()).toEqual(sent.sort());
  expect(read.filter(({ file }) => file.length > 1000).map(({ records }) => records.length)).toEqual([1]);
  expect([read.length, read[0].name]).toEqual([6, 'com.google.pubsub.PubsubMessage']);
});

test('a worker holds a bounded amount, whatever maxBytes is', async () => {
  const pombo = await start({ maxBytes: 10 * 2 ** 30 });
  for (const letter of 'abcdefg') await pombo.publish('orders', [letter.repeat(3e6)]);
  await pombo.runFor();
  expect([...pombo.files.values()].map((file) => linesOf([file]).length).sort()).toEqual([2, 5]);
});

test('Avro records carry the metadata, with the ordering key among the attributes', async () => {
  const pombo = await start({ avroConfig: { writeMetadata: true } });
  const data = Buffer.from([0, 255, 10]);
  const [id] = await pombo.publish('orders', [
    { data, attributes: { é: '' }, orderingKey: 'k' },
    { data, attributes: { ordering_key: 'mine' }, orderingKey: 'k' },
  ]);
  const [{ message }] = (await operate(pombo, 'billing', 'peek')).messages;
  await pombo.runFor();
  const { name, records } = await readAvro([...pombo.files.values()][0]);
  expect(name).toBe('com.google.pubsub.PubsubMessageWithMetadata');
  expect(Object.entries(records[0])).toEqual([
    ['subscription_name', pombo.subscription('billing')],
    ['message_id', id],
    ['publish_time', Date.parse(message.publishTime) * 1000],
    ['attributes', { é: '', ordering_key: 'k' }],
    ['data', data],
  ]);
  expect(records[1].attributes).toEqual({ ordering_key: 'mine', goog_ordering_key: 'k' });
});

const fieldsOf = (types) => Object.entries(types).map(([name, type]) => ({ name, type }));
const ORDER = {
  type: 'record',
  name: 'shop.Order',
  fields: fieldsOf({
    id: 'long',
    paid: 'boolean',
    weights: { type: 'array', items: 'float' },
    prices: { type: 'map', values: 'double' },
    note: ['null', 'string'],
    size: { type: 'enum', name: 'Size', symbols: ['S', 'L'] },
    code: { type: 'fixed', name: 'Code', size: 2 },
    rest: { type: 'record', name: 'Rest', fields: fieldsOf({ blob: 'bytes', count: 'int' }) },
  }),
};
const ORDER_TYPE = avro.Type.forSchema(ORDER);
const anOrder = (note) => ({
  id: -(2 ** 50),
  paid: true,
  weights: [0.5, -2],
  prices: { é: 0.1 },
  note,
  size: 'L',
  code: Buffer.from([0, 255]),
  rest: { blob: Buffer.from([200]), count: 300 },
});

async function startWithSchema(encoding, writeMetadata, settings) {
  const pombo = await startExporting();
  await pombo.createSchema('order', { type: 'AVRO', definition: `\ufeff${JSON.stringify(ORDER)}` });
  const config = toBucket({ ...QUICKLY, avroConfig: { useTopicSchema: true, writeMetadata } });
  const schemaSettings = { schema: pombo.schema('order'), encoding };
  await pombo.createPair({ ...config, ...(await pombo.createMorgue(5)), ...settings }, { schemaSettings });
  return pombo;
}

test.each([
  ['JSON', false],
  ['JSON', true],
  ['BINARY', false],
  ['BINARY', true],
])("%s messages are written in the topic's schema (metadata: %s)", async (encoding, writeMetadata) => {
  const pombo = await startWithSchema(encoding, writeMetadata);
  const orders = [anOrder(null), anOrder('🕊')];
  const encoded = orders.map((order) =>
    encoding === 'JSON' ? ORDER_TYPE.toString(order) : ORDER_TYPE.toBuffer(order),
  );
  const ids = await pombo.publish('orders', encoded);
  await pombo.runFor();
  const { name, records } = await readAvro([...pombo.files.values()][0]);
  expect([name, records]).toMatchObject(['shop.Order', orders]);
  expect(records.map((record) => record.message_id)).toEqual(writeMetadata ? ids : [undefined, undefined]);
});

test('each revision of the schema gets one file, however many keys span them', async () => {
  const pombo = await startWithSchema('BINARY', false, { enableMessageOrdering: true });
  const toEachKey = (data) => Promise.all(numbered(5).map((key) => pombo.publish('orders', keyed(key, [data]))));
  await toEachKey(ORDER_TYPE.toBuffer(anOrder('old')));
  const next = { ...ORDER, fields: [...ORDER.fields, { name: 'gift', type: 'boolean', default: false }] };
  await pombo.onSchema('commitSchema', 'order', { schema: { type: 'AVRO', definition: JSON.stringify(next) } });
  await toEachKey(avro.Type.forSchema(next).toBuffer({ ...anOrder('new'), gift: true }));
  await pombo.runFor();
  const read = await Promise.all([...pombo.files.values()].map(readAvro));
  expect(read.map(({ records: [{ note, gift }] }) => `${note} ${gift}`).sort()).toEqual(['new true', 'old undefined']);
});

test('a message that no longer fits the schema is dead-lettered, and a lost schema holds up the rest', async () => {
  const spoil = transforming('return message.attributes.spoil ? { data: "{}" } : message;');
  const pombo = await startWithSchema('JSON', false, spoil);
  const data = ORDER_TYPE.toString(anOrder(null));
  await pombo.publish('orders', [{ data, attributes: { spoil: 'yes' } }, data]);
  await pombo.runFor();
  expect(pombo.files.size).toBe(1);
  expect((await pombo.drain('morgue'))[0].message.attributes[REASON]).toContain("does not fit the topic's schema");
  await pombo.publish('orders', [data]);
  await pombo.onSchema('deleteSchema', 'order');
  await pombo.runFor(10 * MINUTE);
  expect([await statesOf(pombo), await isEmpty(pombo)]).toEqual([['RESOURCE_ERROR', 'SCHEMA_MISMATCH'], false]);
  await pombo.updateSubscription('billing', toBucket());
  await pombo.runFor();
  expect([await statesOf(pombo), pombo.files.size]).toEqual([['ACTIVE', 'ACTIVE'], 2]);
});

test('a message of a revision that cannot take the metadata holds up no other', async () => {
  const pombo = await startExporting();
  const record = (...names) => ({
    type: 'AVRO',
    definition: JSON.stringify({
      type: 'record',
      name: 'R',
      fields: names.map((name) => ({ name, type: 'int', default: 0 })),
    }),
  });
  await pombo.createSchema('order', record('a', 'message_id'));
  await pombo.onSchema('commitSchema', 'order', { schema: record('a') });
  const config = toBucket({ ...QUICKLY, avroConfig: { useTopicSchema: true, writeMetadata: true } });
  const schemaSettings = { schema: pombo.schema('order'), encoding: 'BINARY' };
  await pombo.createPair({ ...config, ...(await pombo.createMorgue(5)) }, { schemaSettings });
  await pombo.publish(
    'orders',
    [[2, 2], [2], [4]].map((bytes) => Buffer.from(bytes)),
  );
  await pombo.runFor();
  expect([pombo.files.size, (await readAvro([...pombo.files.values()][0])).records.length]).toEqual([1, 2]);
  expect((await pombo.drain('morgue'))[0].message.attributes[REASON]).toContain('a field named message_id');
});

test('a message that keeps failing closes no file early', async () => {
  const pombo = await start({ maxDuration: { seconds: 300 } }, transforming(OBEDIENT));
  for (const data of ['throw', ...numbered(31)]) {
    await pombo.publish('orders', [data]);
    await pombo.runFor(30_000);
  }
  expect(pombo.files.size).toBe(3);
});

test('a missing bucket, a lost permission and an outage keep the backlog, and it recovers by itself', async () => {
  let isDown = false;
  const through = (endpoint) => (call) =>
    isDown && call.service === 's3' ? awsError(503, 'SlowDown') : endpoint(call);
  const pombo = await start({}, {}, { through });
  await pombo.updateSubscription('billing', await pombo.createMorgue(5));
  const { buckets } = pombo.world.engines;
  buckets.delete('archive');
  await pombo.publish('orders', numbered(3));
  await pombo.runFor(10 * MINUTE);
  expect(await statesOf(pombo)).toEqual(['RESOURCE_ERROR', 'NOT_FOUND']);
  expect((await operate(pombo, 'billing', 'stats')).lastPushFailure.error).toBe('The bucket does not exist.');
  buckets.set('archive', Object.assign(pombo.files, { isDenied: true }));
  await pombo.runFor(2 * MINUTE);
  expect(await statesOf(pombo)).toEqual(['RESOURCE_ERROR', 'PERMISSION_DENIED']);
  [pombo.files.isDenied, isDown] = [false, true];
  await pombo.runFor(2 * MINUTE);
  isDown = false;
  await pombo.runFor(MINUTE);
  expect([await statesOf(pombo), linesOf(pombo.files).sort()]).toEqual([['ACTIVE', 'ACTIVE'], numbered(3)]);
  expect(await pombo.drain('morgue')).toEqual([]);
});

test("files sorted by name keep each key's order, and a long key does not wait for each file", async () => {
  const pombo = await start({ maxBytes: 1000 }, { enableMessageOrdering: true, ...transforming(OBEDIENT) });
  const sent = numbered(40).map((id) => id.toUpperCase().padEnd(90, '.'));
  await pombo.publish('orders', keyed('k', [...sent, 'drop']));
  await publishSingly(pombo, 510, 'long');
  await pombo.runFor(MINUTE + 20_000);
  const lines = linesOf(new Map([...pombo.files].sort()));
  expect([lines.filter((line) => line !== 'A'), lines.length]).toEqual([sent, 550]);
});

test('an export becomes a pull subscription with its backlog whole', async () => {
  const pombo = await start();
  await pombo.publish('orders', ['a']);
  await pombo.runFor(5000);
  expect((await pombo.updateSubscription('billing', { cloudStorageConfig: {} })).cloudStorageConfig).toBeNull();
  await pombo.runFor();
  expect([pombo.files.size, texts(await pombo.drain('billing'))]).toEqual([0, ['a']]);
});

test.each([false, true])(
  'whichever call a worker dies at, every message ends up in a file (ordered: %s)',
  async (isOrdered) => {
    const sent = ['a', 'b'].map((letter) => letter.repeat(600));
    let through = (endpoint) => endpoint;
    const pombo = await startExporting({ through: (endpoint) => (call) => through(endpoint)(call) });
    await pombo.createPair({ ...toBucket({ ...QUICKLY, maxBytes: 1000 }), enableMessageOrdering: isOrdered });
    for (let callNumber = 1; ; callNumber++) {
      for (const when of ['before', 'after']) {
        await pombo.runFor();
        pombo.files.clear();
        await pombo.publish('orders', keyed('k', sent));
        pombo.clock.advance(MINUTE);
        const crash = crashSwitch();
        crash.arm(callNumber, when);
        through = crash.through;
        await pombo.runDue().catch((error) => expect(error.message).toContain('Storage did not answer'));
        through = (endpoint) => endpoint;
        pombo.clock.advance(5 * MINUTE);
        await pombo.sweep();
        await pombo.runFor();
        expect([[...new Set(linesOf(pombo.files))].sort(), await isEmpty(pombo)]).toEqual([sent, true]);
        if (!crash.crashed) return expect(crash.calls).toBeGreaterThanOrEqual(15);
        if (crash.diedAtRead) break;
      }
    }
  },
);

test('settings that cannot work are refused, with what to do', async () => {
  const pombo = await startPombo({ transport: 'grpc' });
  await pombo.createTopic('orders');
  for (const [settings, cause] of [
    [toBucket({ bucket: 's3://archive' }), 'name alone'],
    [toBucket({ bucket: '..a' }), 'name alone'],
    [toBucket({ filenamePrefix: '../' }), 'folder named'],
    [toBucket({ filenamePrefix: '..', filenameDatetimeFormat: '/YYYYMMDDhhmmss' }), 'folder named'],
    [toBucket({ filenameSuffix: '/..' }), 'folder named'],
    [toBucket({ filenameSuffix: '\\..\\x' }), 'backslash'],
    [toBucket({ filenameSuffix: 'x/' }), 'cannot end'],
    [toBucket({ filenamePrefix: 'x'.repeat(1000) }), '1024'],
    [toBucket({ filenameDatetimeFormat: 'YYYY-MM-DD' }), 'once each'],
    [toBucket({ filenameDatetimeFormat: 'YYYY.MM.DDThhmmss' }), 'once each'],
    [toBucket({ maxDuration: { seconds: 59 } }), 'max_duration'],
    [toBucket({ maxBytes: 999 }), 'max_bytes'],
    [toBucket({ maxMessages: 999 }), 'max_messages'],
    [toBucket({ serviceAccountEmail: 'a@b' }), 'push role'],
    [toBucket({ avroConfig: { useTopicSchema: true } }), 'no Avro schema'],
    [{ ...toBucket(), enableExactlyOnceDelivery: true }, 'exactly_once'],
    [{ ...toBucket(), pushConfig: { pushEndpoint: 'https://example.com' } }, 'both'],
    [{ bigqueryConfig: { table: 't' } }, 'Athena'],
    [{ bigtableConfig: { table: 't' } }, 'Lambda function'],
  ])
    await expect(pombo.createSubscription('billing', 'orders', settings), cause).rejects.toThrow(cause);
});

test("a storage policy must allow the deployment's Region, and any will do on embedded data", async () => {
  const allowing = (...allowedPersistenceRegions) => ({ messageStoragePolicy: { allowedPersistenceRegions } });
  const [onAws, embedded] = [await startPombo(), await startPombo({ driver: 'embedded' })];
  const refusal = { code: CODE.INVALID_ARGUMENT, message: expect.stringContaining('us-east-1') };
  await expect(onAws.createTopic('orders', allowing('europe-west1'))).rejects.toMatchObject(refusal);
  expect(await onAws.createTopic('orders', allowing('us-east-1', 'x'))).toMatchObject(allowing('us-east-1', 'x'));
  await expect(onAws.updateTopic('orders', allowing('x'))).rejects.toMatchObject(refusal);
  await embedded.createTopic('orders', allowing('europe-west1'));
});

test('a snapshot that is begun while a file is being written keeps its messages', async () => {
  const { holdNext, through } = gate();
  const pombo = await start({}, {}, { through });
  await pombo.publish('orders', ['a']);
  const held = holdNext(({ action }) => action === 'PutObject');
  const exported = pombo.runFor();
  const release = await held;
  // Its backfill is left to maintenance, and so comes after the ack.
  const refuseBackfill = (endpoint) => (call) =>
    call.input.UpdateExpression?.includes('#filler') ? awsError(400, 'ThrottlingException') : endpoint(call);
  await (await pombo.world.startServer({ through: refuseBackfill, maxAttempts: 1 })).createSnapshot('saved', 'billing');
  release();
  await exported;
  await pombo.world.runWakeUps();
  await pombo.createSubscription('audit', 'orders');
  await pombo.seekToSnapshot('audit', 'saved');
  expect([linesOf(pombo.files), texts(await pombo.drain('audit'))]).toEqual([['a'], ['a']]);
});
