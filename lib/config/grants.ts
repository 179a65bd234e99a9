import { type Api, isStatus } from '../model/api-client.js';
import { IAMPolicy } from '../model/gen/google/iam/v1/iam_policy_pb.js';
import type { Policy } from '../model/gen/google/iam/v1/policy_pb.js';
import type { StoredPolicy } from '../model/policy.js';

type Bindings = StoredPolicy['bindings'];

const ATTEMPTS = 5;

/** Reads, changes and writes a policy, starting again if someone else changed it meanwhile. */
export async function changePolicy(
  api: Api,
  resource: string,
  change: (bindings: Bindings) => Bindings,
): Promise<Policy> {
  for (let attempt = 1; ; attempt++) {
    const { bindings, etag } = await api(IAMPolicy.method.getIamPolicy, { resource });
    try {
      return await api(IAMPolicy.method.setIamPolicy, { resource, policy: { etag, bindings: change(bindings) } });
    } catch (error) {
      if (!isStatus(error, 'ABORTED') || attempt === ATTEMPTS) throw error;
    }
  }
}

export const hasGrant = (bindings: Bindings, role: string, member: string): boolean =>
  bindings.some((binding) => binding.role === role && binding.members.includes(member));
