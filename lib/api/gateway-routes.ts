// API Gateway's routes. It cannot route on a `:verb`, so all the verbs of a resource share a function.

/** Whoever AWS IAM lets invoke this prefix may do everything. */
export const ADMIN_PREFIX = '/admin';

export const GATEWAY_ROUTES = [
  { method: 'POST', path: '/v1/projects/{project}/topics/{topic}', function: 'publisher' },
  { method: 'POST', path: '/v1/projects/{project}/subscriptions/{subscription}', function: 'subscriber' },
  { method: 'ANY', path: '/v1/{proxy+}', function: 'admin' },
] as const;

/** Open to everyone. */
export const DISCOVERY_PATHS = { configuration: '/.well-known/openid-configuration', keys: '/.well-known/jwks.json' };
