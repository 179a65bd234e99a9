// An HTTP API, routed by the template's routes.
import { buffer } from 'node:stream/consumers';
import { MAX_PAYLOAD_BYTES } from './lambda.js';

function compileRoutes(stack) {
  const integrations = stack.ofType('AWS::ApiGatewayV2::Integration');
  return stack
    .ofType('AWS::ApiGatewayV2::Route')
    .map((route) => {
      const [method, path] = route.RouteKey.split(' ');
      const integration = integrations.find(({ id }) => route.Target === `integrations/${id}`);
      if (integration.PayloadFormatVersion !== '2.0') throw new Error('Only payload 2.0 is modelled.');
      if (/[^/]\{|\}[^/]/.test(path)) throw new Error(`A variable must fill its segment: ${path}`);
      const pattern = new RegExp(`^${path.replace(/\{\w+\+\}/, '.+').replace(/\{\w+\}/g, '[^/]+')}$`);
      return { ...route, method, pattern, greedy: path.endsWith('+}'), functionId: integration.IntegrationUri };
    })
    .sort((a, b) => a.greedy - b.greedy);
}

const decodeOnce = (path) =>
  path.replace(/(%[0-9a-f]{2})+/gi, (run) => Buffer.from(run.replaceAll('%', ''), 'hex').toString());

/** `signerOf` says who signed a request, if anyone did. `rewrite` changes a path before the gateway sees it. */
export function gatewayListener(stack, functions, { signerOf, rewrite = (path) => path, invocations }) {
  const routes = compileRoutes(stack);
  const permissions = stack.ofType('AWS::Lambda::Permission');

  async function respond(request) {
    const refuse = (statusCode, message) => ({
      statusCode,
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ message }),
    });
    const [path, rawQueryString = ''] = request.url.split(/\?(.*)/);
    const rawPath = decodeOnce(rewrite(path));
    const body = await buffer(request);
    const route = routes.find(
      ({ method, pattern }) => ['ANY', request.method].includes(method) && pattern.test(rawPath),
    );
    if (!route) return refuse(404, 'Not Found');
    const iam = route.AuthorizationType === 'AWS_IAM' ? signerOf(request, rawPath, body) : undefined;
    if (route.AuthorizationType === 'AWS_IAM' && !iam) return refuse(403, 'Forbidden');
    if (!permissions.some((p) => p.FunctionName === route.functionId && p.Principal === 'apigateway.amazonaws.com')) {
      return refuse(500, 'Internal Server Error');
    }
    const isBase64Encoded = !request.headers['content-type']?.includes('json') || 'content-encoding' in request.headers;
    const event = {
      version: '2.0',
      routeKey: route.RouteKey,
      rawPath,
      rawQueryString,
      headers: request.headers,
      requestContext: {
        domainName: new URL(stack.outputs.PomboApiUrl).host,
        http: { method: request.method, path: rawPath },
        authorizer: iam && { iam },
      },
      body: body.length > 0 ? body.toString(isBase64Encoded ? 'base64' : 'utf8') : undefined,
      isBase64Encoded,
    };
    if (Buffer.byteLength(JSON.stringify(event)) > MAX_PAYLOAD_BYTES) return refuse(413, 'Request Entity Too Large');
    invocations.push(route.functionId);
    return functions[route.functionId].invoke(event).catch((error) => refuse(500, error.message));
  }

  return async (request, response) => {
    const { statusCode, headers, body } = await respond(request);
    response.writeHead(statusCode, headers).end(body);
  };
}
