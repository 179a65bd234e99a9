import { handleRest } from '../../lib/api/rest.js';

/** A REST call on an instance that has no listener. */
export async function callOnRest(context, method, path, json = {}) {
  const request = { method, path, rawQuery: '', body: Buffer.from(JSON.stringify(json)) };
  const { statusCode, body } = await handleRest(context, request, { identify: async () => undefined });
  return { status: statusCode, body: JSON.parse(body) };
}
