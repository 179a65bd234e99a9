import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';

/** Sends the path and headers exactly as given, which `fetch` would not. */
export async function send(url, method, path, body, headers = {}) {
  const payload = body === undefined || typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body);
  const length = payload === undefined ? {} : { 'content-length': Buffer.byteLength(payload) };
  const [response] = await once(
    request(url, { method, path, headers: { ...length, ...headers } }).end(payload),
    'response',
  );
  const reply = await text(response);
  const isJson = response.headers['content-type']?.includes('json');
  return { status: response.statusCode, headers: response.headers, body: isJson ? JSON.parse(reply) : reply };
}
