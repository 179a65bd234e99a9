import { CustomResource, Stack, Token } from 'aws-cdk-lib';
import type { IFunction } from 'aws-cdk-lib/aws-lambda';
import type { Construct } from 'constructs';
import { type PomboConfig, readConfig } from '../lib/config/config.js';

export function applyAtDeployment(scope: Construct, handler: IFunction, config: PomboConfig): void {
  // A value that is only known at deployment, such as a role's ARN, can only be checked then.
  if (!Token.isUnresolved(JSON.stringify(config))) readConfig(config, undefined);
  // As one string, since CloudFormation would turn numbers and booleans into text anyway.
  const properties = { Config: Stack.of(scope).toJsonString(config) };
  new CustomResource(scope, 'Config', {
    resourceType: 'Custom::PomboConfig',
    serviceToken: handler.functionArn,
    properties,
  });
}
