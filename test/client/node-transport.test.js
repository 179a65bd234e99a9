import { expect, test } from 'vitest';
import { failureReason } from '../../lib/client/failures.js';
import { nodeTransport } from '../../lib/client/node-transport.js';
import { startWebhook } from '../support/webhook.js';

const post = ({ url }, signal) => nodeTransport(new URL(url), { method: 'POST', headers: {}, body: 'é', signal });

test('a redirect is a reply, and is not followed', async () => {
  const server = await startWebhook(({ response }) => void response.writeHead(307, { Location: '/other' }).end('ü'));
  const reply = await post(server);
  expect([reply.ok, reply.status, reply.headers.get('location'), await reply.text()]).toEqual([
    false,
    307,
    '/other',
    'ü',
  ]);
  expect(server.texts()).toEqual(['é']);
});

test("it fails with the signal's reason, or with the network's error as its cause", async () => {
  const stopping = new AbortController();
  const server = await startWebhook(() => stopping.abort(new Error('enough')));
  await expect(post(server, stopping.signal)).rejects.toThrow('enough');
  server.answer = ({ response }) => void response.writeHead(200).write('half', () => response.destroy());
  await expect(post(server)).rejects.toMatchObject({ cause: { code: 'ECONNRESET' } });
  await server.close();
  expect(await post(server).catch(failureReason)).toContain('ECONNREFUSED');
});
