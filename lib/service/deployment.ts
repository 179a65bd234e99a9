import { awsClients } from '../store/aws.js';
import { STORAGE_VARIABLES, type StorageNames } from '../store/deployment-names.js';
import type { Context } from './context.js';
import { createService } from './index.js';

export function serviceFromEnvironment(): Context {
  const names = Object.entries(STORAGE_VARIABLES).map(([name, variable]) => {
    const value = process.env[variable];
    if (!value) throw new Error(`The environment variable ${variable} is not set.`);
    return [name, value];
  });
  return createService({ clients: awsClients(), names: Object.fromEntries(names) as StorageNames });
}
