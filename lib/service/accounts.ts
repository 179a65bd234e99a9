import { type AccountRecord, emailOf, withKeys } from '../model/account.js';
import { TRY_AGAIN, untilSettled } from '../model/concurrency.js';
import { alreadyExists, notFound } from '../model/errors.js';
import type {
  Account,
  AccountRequest,
  ListAccountsRequest,
  ModifyKeysRequest,
} from '../model/gen/pombo/v1/accounts_pb.js';
import { newUid } from '../model/ids.js';
import { parseProject } from '../model/names.js';
import { takePage } from '../model/paging.js';
import type { Base } from './context.js';

async function requireAccount({ store }: Base, name: string): Promise<AccountRecord> {
  const account = await store.accounts.get(name);
  if (!account) throw notFound(name);
  return account;
}

export async function createAccount({ store, clock }: Base, request: Account): Promise<Account> {
  const settings = { ...request, email: emailOf(request.name), keys: withKeys([], request.keys, clock.nowMs()) };
  const account = { uid: newUid(), revision: 0, settings };
  const stored = await untilSettled(clock, async () => (await store.accounts.insert(account)) ?? TRY_AGAIN);
  if (stored.uid !== account.uid) throw alreadyExists(request.name);
  return settings;
}

export const getAccount = async (base: Base, { name }: AccountRequest) => (await requireAccount(base, name)).settings;

export async function listAccounts({ store }: Base, request: ListAccountsRequest) {
  const project = parseProject(request.parent);
  const { items, nextPageToken } = await takePage(
    `${request.parent}/serviceAccounts`,
    request,
    (afterId, count) => store.accounts.list(project, afterId, count),
    ({ settings }) => 1000 * settings.keys.length,
  );
  return { accounts: items.map(({ settings }) => settings), nextPageToken };
}

export async function deleteAccount(base: Base, { name }: AccountRequest): Promise<void> {
  await base.store.accounts.delete(await requireAccount(base, name));
}

export function modifyKeys(base: Base, { name, addKeys, removeKeyIds }: ModifyKeysRequest): Promise<Account> {
  return untilSettled(base.clock, async () => {
    const account = await requireAccount(base, name);
    const kept = account.settings.keys.filter(({ keyId }) => !removeKeyIds.includes(keyId));
    const settings = { ...account.settings, keys: withKeys(kept, addKeys, base.clock.nowMs()) };
    return (await base.store.accounts.update(account, { settings })) ? settings : TRY_AGAIN;
  });
}
