import { awsClients } from '../store/aws.js';
import { PUSH_VARIABLES, STORAGE_VARIABLES, type StorageNames } from '../store/deployment-names.js';
import type { Context } from './context.js';
import { createService } from './index.js';

function required(variable: string): string {
  const value = process.env[variable];
  if (!value) throw new Error(`The environment variable ${variable} is not set.`);
  return value;
}

export function serviceFromEnvironment(): Context {
  const names = Object.entries(STORAGE_VARIABLES).map(([name, variable]) => [name, required(variable)]);
  return createService({ clients: awsClients(), names: Object.fromEntries(names) as StorageNames });
}

export const pushSettingsFromEnvironment = () => ({
  issuer: required(PUSH_VARIABLES.issuer),
  exceptions: process.env[PUSH_VARIABLES.allowList]?.split(',').filter(Boolean) ?? [],
});
