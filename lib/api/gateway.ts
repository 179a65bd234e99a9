import type { APIGatewayProxyEventV2WithIAMAuthorizer } from 'aws-lambda';
import { PubSubError } from '../model/errors.js';
import type { Context } from '../service/context.js';
import { ADMIN_PREFIX } from './gateway-routes.js';
import { errorResponse, handleRest, type RestResponse } from './rest.js';

/** Lambda's 6 MiB, less the status and headers that go around the body. */
const MAX_REPLY_BYTES = 6 * 1024 * 1024 - 256;

/** Adapts API Gateway's payload 2.0 events, whose paths arrive decoded. */
export function gatewayHandler(context: Context) {
  return async (event: APIGatewayProxyEventV2WithIAMAuthorizer): Promise<RestResponse> => {
    // Holds even if someone takes the authorizer off a route.
    if (!event.requestContext.authorizer?.iam || !event.rawPath.startsWith(`${ADMIN_PREFIX}/`)) {
      return errorResponse(new PubSubError('UNAUTHENTICATED', `Call ${ADMIN_PREFIX}/v1 with an AWS signature.`));
    }
    const request = {
      method: event.requestContext.http.method,
      path: event.rawPath.slice(ADMIN_PREFIX.length),
      rawQuery: event.rawQueryString,
      contentEncoding: event.headers['content-encoding'],
      body: Buffer.from(event.body ?? '', event.isBase64Encoded ? 'base64' : 'utf8'),
    };
    return handleRest(context, request, { maxReplyBytes: MAX_REPLY_BYTES });
  };
}
