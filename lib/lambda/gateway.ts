import type { APIGatewayProxyEventV2WithIAMAuthorizer } from 'aws-lambda';
import { authenticate } from '../api/authentication.js';
import { toCallerError } from '../api/errors.js';
import { PREFIXES } from '../api/gateway-routes.js';
import { handleRest } from '../api/rest.js';
import { errorResponse, jsonResponse, type RestResponse } from '../api/rest-responses.js';
import { issueRolePass } from '../api/role-tokens.js';
import { awsMember } from '../model/access/members.js';
import type { Caller } from '../model/access/policy.js';
import { TRADE_PATH, WEB_FUNCTION_HEADER } from '../model/access/role-tokens.js';
import { invalidArgument, PubSubError } from '../model/errors.js';
import type { Service } from '../service/core/service.js';
import { WEB_FUNCTION_VARIABLE } from '../storage/aws/deployment-names.js';
import type { WaitLimit } from './waiting-pulls.js';

type Event = APIGatewayProxyEventV2WithIAMAuthorizer;

/** Lambda's 6 MiB, less the status and headers that go around the body. */
const MAX_REPLY_BYTES = 6 * 1024 * 1024 - 256;

const withHeader = (response: RestResponse, name: string, value: string): RestResponse => ({
  ...response,
  headers: { ...response.headers, [name]: value },
});

/**
 * An AWS identity is taken only from the gateway's IAM authorizer. If someone removes the authorizer from a route, its
 * calls are refused, not let in.
 */
async function identify(context: Service, event: Event, prefix: string, inQuery: string | undefined): Promise<Caller> {
  const { authorization = inQuery, host } = event.headers;
  if (prefix === PREFIXES.accounts) return authenticate(context, { authorization, host });
  if (inQuery) throw invalidArgument(`A call to ${prefix}/v1 is known by its AWS signature. Leave access_token out.`);
  const arn = event.requestContext.authorizer?.iam?.userArn;
  if (!arn) throw new PubSubError('UNAUTHENTICATED', `A call to ${prefix}/v1 needs an AWS signature.`);
  return { member: awsMember(arn), isAdministrator: prefix === PREFIXES.admin };
}

/** Gives a signed caller a token to the Web Function. Even under `/admin`, the token makes nobody an administrator. */
async function trade(context: Service, event: Event, prefix: string, url: string | undefined): Promise<RestResponse> {
  try {
    const { member } = await identify(context, event, prefix, undefined);
    if (!url) throw new PubSubError('NOT_FOUND', 'This stack has no Web Function.');
    const response = jsonResponse(200, JSON.stringify(await issueRolePass(context, member, url)));
    return withHeader(response, 'cache-control', 'no-store');
  } catch (error) {
    return errorResponse(toCallerError(error, context.log));
  }
}

/** Adapts API Gateway's payload 2.0 events, whose paths arrive decoded. */
export function gatewayHandler(context: Service, withWaitLimit: WaitLimit = (run) => run({})) {
  const webFunctionUrl = process.env[WEB_FUNCTION_VARIABLE];
  return async (event: Event): Promise<RestResponse> => {
    // The prefix decides the caller's rights, so it comes from the route that the gateway authorized, not from the path
    // that the caller sent. A path that disagrees with its route is refused.
    const prefix = Object.values(PREFIXES).find((one) => event.routeKey.includes(` ${one}/v1/`));
    if (prefix === undefined || !event.rawPath.startsWith(`${prefix}/v1/`)) {
      return errorResponse(new PubSubError('NOT_FOUND', 'The path does not belong to its route.'));
    }
    const request = {
      method: event.requestContext.http.method,
      path: event.rawPath.slice(prefix.length),
      rawQuery: event.rawQueryString,
      headers: event.headers,
      body: Buffer.from(event.body ?? '', event.isBase64Encoded ? 'base64' : 'utf8'),
    };
    if (prefix !== PREFIXES.accounts && request.method === 'POST' && request.path === TRADE_PATH)
      return trade(context, event, prefix, webFunctionUrl);
    const response = await withWaitLimit((terms) =>
      handleRest(context, request, {
        ...terms,
        maxReplyBytes: MAX_REPLY_BYTES,
        identify: (inQuery) => identify(context, event, prefix, inQuery),
      }),
    );
    const isOffered = webFunctionUrl && prefix === PREFIXES.awsIdentities;
    return isOffered ? withHeader(response, WEB_FUNCTION_HEADER, '1') : response;
  };
}
