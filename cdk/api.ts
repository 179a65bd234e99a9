import { Duration, Validations } from 'aws-cdk-lib';
import { AccessLogFormat } from 'aws-cdk-lib/aws-apigateway';
import { HttpApi, HttpMethod, HttpStage, LogGroupLogDestination } from 'aws-cdk-lib/aws-apigatewayv2';
import { HttpIamAuthorizer } from 'aws-cdk-lib/aws-apigatewayv2-authorizers';
import { HttpLambdaIntegration } from 'aws-cdk-lib/aws-apigatewayv2-integrations';
import type { IFunction } from 'aws-cdk-lib/aws-lambda';
import type { RetentionDays } from 'aws-cdk-lib/aws-logs';
import type { Construct } from 'constructs';
import { ADMIN_PREFIX, DISCOVERY_PATHS, GATEWAY_ROUTES } from '../lib/api/gateway-routes.js';
import { createLogGroup } from './functions.js';

export type ApiFunctions = Record<(typeof GATEWAY_ROUTES)[number]['function'] | 'discovery', IFunction>;

const ACCESS_LOG_FORMAT = JSON.stringify({
  requestId: '$context.requestId',
  time: '$context.requestTime',
  sourceIp: '$context.identity.sourceIp',
  caller: '$context.identity.userArn',
  route: '$context.routeKey',
  status: '$context.status',
  latencyMs: '$context.responseLatency',
});

export function createApi(scope: Construct, logRetention: RetentionDays): HttpApi {
  const api = new HttpApi(scope, 'Api', { description: "Pombo: Pub/Sub's v1 REST API", createDefaultStage: false });
  new HttpStage(scope, 'Stage', {
    httpApi: api,
    autoDeploy: true,
    accessLogSettings: {
      destination: new LogGroupLogDestination(createLogGroup(scope, 'AccessLogs', logRetention)),
      format: AccessLogFormat.custom(ACCESS_LOG_FORMAT),
    },
  });
  return api;
}

export function addRoutes(api: HttpApi, functions: ApiFunctions): void {
  const authorizer = new HttpIamAuthorizer();
  for (const route of GATEWAY_ROUTES) {
    api.addRoutes({
      path: `${ADMIN_PREFIX}${route.path}`,
      methods: [HttpMethod[route.method]],
      integration: new HttpLambdaIntegration(route.function, functions[route.function], {
        timeout: Duration.seconds(29),
      }),
      authorizer,
    });
  }
  const integration = new HttpLambdaIntegration('discovery', functions.discovery);
  for (const path of Object.values(DISCOVERY_PATHS)) {
    for (const route of api.addRoutes({ path, methods: [HttpMethod.GET], integration })) {
      Validations.of(route).acknowledge({
        id: 'AwsSolutions::AwsSolutions-APIG4',
        reason: 'Webhooks fetch these public keys without credentials, as OpenID Connect expects.',
      });
    }
  }
}
