import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { get } from 'node:https';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import * as grpc from '@grpc/grpc-js';
import { service as healthService } from 'grpc-health-check';
import { expect, onTestFinished, test } from 'vitest';
import { expectRefusal } from '../support/assertions.js';
import { Client, clientOptions, texts } from '../support/google.js';
import { runPombo, spawnServer } from '../support/process.js';
import { createCertificate } from '../support/tls.js';
import { startPombo } from '../support/world.js';

function closedAtEnd(client) {
  onTestFinished(() => client.close());
  return client;
}

test('takes a gzipped 10 MB message, and refuses a larger one for good', async () => {
  const pombo = await startPombo({ transport: 'grpc' });
  await pombo.createPair();
  const gzip = { 'grpc.default_compression_algorithm': grpc.compressionAlgorithms.gzip };
  const zipping = closedAtEnd(new Client({ ...clientOptions(pombo.listener.port, 'grpc'), ...gzip }));
  const data = randomBytes(10_000_000);
  await zipping.publish('orders', [data]);
  expect(data.equals((await pombo.pull('billing'))[0].message.data)).toBe(true);
  await expectRefusal(zipping.publish('orders', [Buffer.alloc(10_000_001)]), 'INVALID_ARGUMENT', 'data is too large');
  await expectRefusal(zipping.publish('orders', [Buffer.alloc(20_000_000)]), 'INVALID_ARGUMENT', 'exceeds the limit');
});

test('refuses malformed bytes, and a field that it does not know', async () => {
  const pombo = await startPombo();
  const client = closedAtEnd(new grpc.Client(`127.0.0.1:${pombo.listener.port}`, grpc.credentials.createInsecure()));
  const asIs = (bytes) => bytes;
  const call = (method, bytes) =>
    promisify(client.makeUnaryRequest).call(client, `/google.pubsub.v1.Publisher/${method}`, asIs, asIs, bytes);
  await expectRefusal(call('Publish', Buffer.from([0x0a, 0x7f])), 'INVALID_ARGUMENT', 'not a valid PublishRequest');
  const name = Buffer.from(pombo.topic('orders'));
  const withField99 = Buffer.from([0x0a, name.length, ...name, 0x98, 0x06, 0x01]);
  await expectRefusal(call('CreateTopic', withField99), 'INVALID_ARGUMENT', 'field number 99');
});

test('answers health checks', async () => {
  const pombo = await startPombo();
  const Health = grpc.makeClientConstructor(healthService, 'Health');
  const client = closedAtEnd(new Health(`127.0.0.1:${pombo.listener.port}`, grpc.credentials.createInsecure()));
  const check = (service) => promisify(client.check).call(client, { service });
  for (const service of ['', 'google.pubsub.v1.Subscriber'])
    expect(await check(service)).toEqual({ status: 'SERVING' });
  await expectRefusal(check('other'), 'NOT_FOUND');
});

test('tells the protocol of a client that sends its first bytes one by one, and outlives one that sends junk', async () => {
  const pombo = await startPombo();
  for (const junk of ['', 'PR', 'PRI junk junk junk junk junk junk', '\x16\x03\x01\x00\x05']) {
    await once(connect(pombo.listener.port, '127.0.0.1').end(junk).resume(), 'close');
  }
  const socket = connect({ port: pombo.listener.port, host: '127.0.0.1', noDelay: true });
  for (const byte of 'GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n') {
    await promisify(socket.write).call(socket, byte);
  }
  expect(await text(socket)).toMatch(/^HTTP\/1.1 200/);
});

test('with a certificate, serves gRPC and REST over TLS on one port', async () => {
  const { flags, cert, certFile } = createCertificate();
  const server = await spawnServer(['--in-memory', ...flags]);
  const tls = { apiEndpoint: 'localhost', sslCreds: grpc.credentials.createSsl(cert) };
  const pombo = closedAtEnd(new Client({ ...clientOptions(server.port, 'grpc'), ...tls }));
  await pombo.createPair();
  await pombo.publish('orders', ['secret']);
  expect(texts(await pombo.openStream('billing').take(1))).toEqual(['secret']);
  const request = get(`${server.url}/v1/${pombo.topic('orders')}`, { ca: cert, ALPNProtocols: ['h2', 'http/1.1'] });
  expect(JSON.parse(await text((await once(request, 'response'))[0]))).toEqual({ name: pombo.topic('orders') });

  for (const [args, cause] of [
    [['--tls-cert', certFile], 'together'],
    [['--tls-cert', certFile, '--tls-key', certFile], 'matching pair'],
  ]) {
    expect((await runPombo(['serve', '--port', '0', '--in-memory', ...args]).exited).stderr).toContain(cause);
  }
});
