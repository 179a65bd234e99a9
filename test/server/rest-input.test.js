import { gzipSync } from 'node:zlib';
import { beforeEach, describe, expect, test } from 'vitest';
import { texts } from '../support/google.js';
import { send } from '../support/http.js';
import { startPombo } from '../support/world.js';

let pombo;
const call = (method, path, body, headers) => send(pombo.url, method, `/v1/projects/test/${path}`, body, headers);
const publish = (body, headers) => call('POST', 'topics/orders:publish', body, headers);
const GZIP = { 'content-encoding': 'gzip' };

beforeEach(async () => {
  pombo = await startPombo();
  await pombo.createPair();
});

describe('a publish', () => {
  const clean = '{"messages":[{"data":"Pz8/Pg=="}]}';

  test.each([
    ["curl's default content type", clean, { 'content-type': 'application/x-www-form-urlencoded' }],
    ['a byte order mark and CRLF', `\ufeff${clean}\r\n`],
    ['gzip', gzipSync(clean), GZIP],
    ['URL-safe, unpadded base64', '{"messages":[{"data":"Pz8_Pg"}]}'],
    ['wrapped base64', '{"messages":[{"data":"Pz8/\\nPg==\\n"}]}'],
    ['snake_case and nulls', '{"messages":[{"data":"Pz8/Pg==","ordering_key":null,"attributes":null}],"topic":null}'],
    ['a null attribute', '{"messages":[{"data":"Pz8/Pg==","attributes":{"a":null}}]}'],
    ['the name in the body too', '{"topic":"projects/test/topics/orders","messages":[{"data":"Pz8/Pg=="}]}'],
  ])('takes %s', async (_, body, headers) => {
    expect((await publish(body, headers)).status).toBe(200);
    expect(texts(await pombo.pullNow('billing'))).toEqual(['???>']);
  });

  test.each([
    ['broken JSON', '{"messages":[', 'Invalid JSON payload received.'],
    ['an array', '[]', 'must be a JSON object'],
    ['an unknown field', '{"messages":[{"dta":"aGk="}]}', 'dta'],
    ['bad base64', '{"messages":[{"data":"hello, world!"}]}', 'PubsubMessage.data'],
    ['plain text for data', '{"messages":[{"data":"hello world"}]}', 'must be base64'],
    ['a number for an attribute', '{"messages":[{"attributes":{"n":1}}]}', 'attributes'],
    ['bytes that are not UTF-8', Buffer.from('{"messages":[{"attributes":{"k":"é"}}]}', 'latin1'), 'utf-8'],
    ['half a surrogate pair', '{"messages":[{"attributes":{"k":"\\ud83d"}}]}', 'surrogate'],
    ['deep nesting', `{"messages":${'['.repeat(100_000)}${']'.repeat(100_000)}}`, 'nested more than 32 levels'],
    [
      'another topic in the body',
      '{"topic":"projects/test/topics/other","messages":[{"data":"aGk="}]}',
      'topics/other',
    ],
    ['a body over the limit', clean.padEnd(10_485_761), 'exceeds the limit: 10485760 bytes'],
    ['a body that inflates past the limit', gzipSync(clean.padEnd(50_000_000)), 'exceeds the limit', GZIP],
    ['broken gzip', clean, 'not valid gzip', GZIP],
    ['an unknown encoding', clean, 'Content-Encoding "zstd"', { 'content-encoding': 'zstd' }],
  ])('refuses %s, and stores nothing', async (_, body, cause, headers) => {
    expect(await publish(body, headers)).toMatchObject({
      status: 400,
      body: { error: { code: 400, status: 'INVALID_ARGUMENT', message: expect.stringContaining(cause) } },
    });
    expect(await pombo.world.items('entries#')).toEqual([]);
  });

  test('keeps an attribute named __proto__', async () => {
    await publish('{"messages":[{"attributes":{"__proto__":"kept"}}]}');
    const { body } = await call('POST', 'subscriptions/billing:pull', { max_messages: '1' });
    expect(Object.entries(body.receivedMessages[0].message.attributes)).toEqual([['__proto__', 'kept']]);
  });
});

describe('a path', () => {
  test.each([
    ['mi-t%C3%B3pico', 'mi-t%C3%B3pico'],
    ['mi-t%25C3%25B3pico', 'mi-t%C3%B3pico'],
    [Buffer.from('mi-tópico').toString('latin1'), 'mi-t%C3%B3pico'],
    ['a%2541b', 'a%41b'],
    ['a%41b', 'aAb'],
    ['a%b+c~d', 'a%b+c~d'],
    ['a%FFb%', 'a%FFb%'],
    ['a%2Bb%zz', 'a+b%zz'],
  ])('%s names the topic %s', async (spelling, id) => {
    expect((await call('PUT', `topics/${spelling}`)).body).toEqual({ name: pombo.topic(id) });
  });

  test('is the only place where a non-ASCII id is escaped for the caller', async () => {
    const { body } = await call('PUT', 'subscriptions/other', { topic: pombo.topic('mi-tópico') });
    expect(body.error.message).toContain('Invalid resource name given (name=projects/test/topics/mi-tópico).');
  });

  test('may name a domain-scoped project', async () => {
    const { body } = await send(pombo.url, 'PUT', '/v1/projects/example.com:shop/topics/orders');
    expect(body.name).toBe('projects/example.com:shop/topics/orders');
  });

  test("that is not Pub/Sub's gets NOT_FOUND, with control characters spelled out", async () => {
    const { status, body } = await call('POST', 'topics/orders:%1Bexplode');
    expect([status, body.error.message]).toEqual([404, expect.stringContaining('orders:\\u001bexplode')]);
  });
});

describe('a query', () => {
  test('may hold the mask, in either case', async () => {
    const body = { subscription: { ackDeadlineSeconds: 20, labels: { a: 'b' } } };
    const updated = await call('PATCH', 'subscriptions/billing?update_mask=ack_deadline_seconds,%20labels', body);
    expect(updated.body).toMatchObject(body.subscription);
    const twice = await call('PATCH', 'subscriptions/billing?updateMask=labels', { ...body, updateMask: 'filter' });
    expect(twice.body.error.message).toContain('updateMask is given twice');
  });

  test.each([
    ['', 'ACTIVE'],
    ['?alt=json&prettyPrint=false', 'ACTIVE'],
    ['?$alt=json;enum-encoding=int', 1],
    ['?%24alt=json%3Benum-encoding%3Dint', 1],
  ])('%j gives the state as %j', async (query, state) => {
    expect((await call('GET', `subscriptions/billing${query}`)).body.state).toBe(state);
  });

  test('may hold numbers and booleans', async () => {
    expect(await call('POST', 'subscriptions/billing:pull?maxMessages=1&returnImmediately=true')).toMatchObject({
      status: 200,
    });
  });

  test('with an unknown parameter is refused', async () => {
    expect((await call('GET', 'topics?pagesize=1')).body.error.message).toContain('"pagesize"');
  });
});

test('a subscription that was read can be sent back, and an empty result is {}', async () => {
  const { body } = await call('GET', 'subscriptions/billing');
  expect(body.messageRetentionDuration).toBe('604800s');
  expect(await call('DELETE', 'subscriptions/billing')).toMatchObject({ status: 200, body: {} });
  expect((await call('PUT', 'subscriptions/billing', body)).body).toEqual(body);
});

describe('an anonymous server', () => {
  test.each([
    [{ origin: 'https://example.com' }, 403],
    [{ origin: 'null' }, 403],
    [{ origin: 'http://127.0.0.1:1' }, 403],
    [{ host: 'example.com' }, 403],
    [{ host: '127.0.0.1.example.com', origin: 'http://127.0.0.1.example.com' }, 403],
    [{ host: 'localhost:8085', origin: 'http://localhost:8085' }, 200],
    [{ host: '[::1]:8085' }, 200],
  ])('answers %j with %i', async (headers, status) => {
    expect((await call('DELETE', 'topics/orders', undefined, headers)).status).toBe(status);
    expect((await call('GET', 'topics/orders')).status).toBe(status === 200 ? 404 : 200);
  });
});
