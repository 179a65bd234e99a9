import { rmSync, writeFileSync } from 'node:fs';
import { create } from '@bufbuild/protobuf';
import { AccountSchema } from '../model/gen/pombo/v1/accounts_pb.js';
import { newAccountKey } from '../model/key-file.js';
import { createAccount } from '../service/accounts.js';
import type { Context } from '../service/context.js';
import { StartupError } from './startup-error.js';

const OWNER = 'projects/pombo/serviceAccounts/owner';

/** Gives embedded data its first administrator. The file comes first, so that no account exists whose key was lost. */
export async function ensureOwner(context: Context, keyFile: string): Promise<void> {
  if (await context.store.accounts.get(OWNER)) return;
  const { fileText, key } = await newAccountKey(OWNER);
  try {
    // Made afresh, since an existing file would keep its permissions.
    rmSync(keyFile, { force: true });
    writeFileSync(keyFile, fileText, { mode: 0o600, flag: 'wx' });
  } catch (error) {
    throw new StartupError(`Cannot write the administrator's key: ${(error as Error).message}`);
  }
  await createAccount(context, create(AccountSchema, { name: OWNER, administrator: true, keys: [key] }));
}
