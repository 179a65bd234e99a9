import { groupBy } from './collections.js';
import { checkRange, invalidArgument, quote } from './errors.js';
import type { Policy } from './gen/google/iam/v1/policy_pb.js';
import { ROLES } from './roles.js';

/** Whoever is making a call, on a server that asks. */
export interface Caller {
  /** As a policy would name them. */
  member: string;
  isAdministrator: boolean;
  /** The key that signed their token, if that is how they are known. */
  key?: { account: string; keyId: string };
}

export interface StoredPolicy {
  /** In base64. */
  etag: string;
  bindings: { role: string; members: string[] }[];
}

export const EMPTY_POLICY: StoredPolicy = { etag: 'ACAB', bindings: [] };

/** A resource's policy is read with it by every request. */
const MAX_POLICY_BYTES = 32 * 1024;
const EVERYONE = ['allUsers', 'allAuthenticatedUsers'];

/** A role's sessions are all that role, and a session's ARN leaves out the role's path. */
export function awsMember(arn: string): string {
  return `aws:${arn}`
    .replace(/^(aws:arn:[\w-]+):sts::(\d+):assumed-role\/([^/]+)\/.*$/, '$1:iam::$2:role/$3')
    .replace(/^(aws:arn:[\w-]+:iam::\d+:role\/).*\//, '$1');
}

export function checkedMember(member: string): string {
  if (/^aws:arn:[\w-]+:(iam|sts)::\d{12}:[^\s*]+$/.test(member)) return awsMember(member.slice('aws:'.length));
  if (EVERYONE.includes(member) || /^((serviceAccount|user|group):[^\s@]+@|domain:)[^\s@]+$/.test(member))
    return member;
  throw invalidArgument(
    `Invalid member "${quote(member)}". Write serviceAccount:{email}, aws:{the ARN of a role or a user}, or allAuthenticatedUsers.`,
  );
}

/** Merges each role's bindings, and drops empty ones. */
export function checkedBindings({ bindings, auditConfigs }: Policy): StoredPolicy['bindings'] {
  if (auditConfigs.length > 0) throw invalidArgument('Pombo does not support Policy.audit_configs. Leave it unset.');
  for (const { role, condition } of bindings) {
    if (condition) throw invalidArgument('Pombo does not support Binding.condition. Leave it unset.');
    if (!ROLES.has(role))
      throw invalidArgument(`Role "${quote(role)}" is not supported. Use one of ${[...ROLES.keys()].join(', ')}.`);
  }
  const merged = [...groupBy(bindings, ({ role }) => role)]
    .map(([role, group]) => ({
      role,
      members: [...new Set(group.flatMap(({ members }) => members.map(checkedMember)))],
    }))
    .filter(({ members }) => members.length > 0);
  checkRange(
    "the policy's size",
    Buffer.byteLength(JSON.stringify(merged)),
    { min: 0, max: MAX_POLICY_BYTES },
    ' bytes',
  );
  return merged;
}

export const permissionsIn = (policy: StoredPolicy | undefined, { member }: Caller): string[] =>
  (policy?.bindings ?? [])
    .filter(({ members }) => members.some((one) => one === member || EVERYONE.includes(one)))
    .flatMap(({ role }) => ROLES.get(role) ?? []);
