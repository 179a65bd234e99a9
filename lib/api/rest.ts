import { create, toJsonString } from '@bufbuild/protobuf';
import { type PubSubError, STATUS_CODES } from '../model/errors.js';
import type { Call, Context } from '../service/context.js';
import { dispatch, type Identify } from './dispatch.js';
import { ERROR_DOMAIN, toCallerError } from './errors.js';
import { parseBody } from './rest-body.js';
import { buildRequest } from './rest-request.js';
import { matchRoute } from './rest-routes.js';

/** An HTTP request, as either host hands it over. */
export interface RestRequest {
  method: string;
  /** From `/v1` on, and already decoded. */
  path: string;
  rawQuery: string;
  contentEncoding: string | undefined;
  body: Uint8Array;
}

export interface RestResponse {
  statusCode: number;
  headers: Record<string, string>;
  body: string;
}

export const jsonResponse = (statusCode: number, body: string): RestResponse => ({
  statusCode,
  headers: { 'content-type': 'application/json; charset=UTF-8', 'x-content-type-options': 'nosniff' },
  body,
});

export function errorResponse({ status, message, info }: PubSubError): RestResponse {
  const code = STATUS_CODES[status].http;
  const details = info && [{ '@type': 'type.googleapis.com/google.rpc.ErrorInfo', domain: ERROR_DOMAIN, ...info }];
  return jsonResponse(code, JSON.stringify({ error: { code, message, status, details } }));
}

export async function handleRest(
  context: Context,
  request: RestRequest,
  call: Call & { identify: Identify },
): Promise<RestResponse> {
  try {
    const { route, name } = matchRoute(request.method, request.path);
    const query = new URLSearchParams(request.rawQuery);
    const decode = () => buildRequest(route, name, query, parseBody(request.body, request.contentEncoding));
    const { rpc } = route.method;
    const output = create(rpc.output, await dispatch(context, route.method, decode, call));
    const enumAsInteger = (query.get('$alt') ?? query.get('alt') ?? '').includes('enum-encoding=int');
    return jsonResponse(200, toJsonString(rpc.output, output, { enumAsInteger }));
  } catch (error) {
    return errorResponse(toCallerError(error, context.log));
  }
}
