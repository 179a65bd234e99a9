import { type MessageRef, parseAckIds } from '../model/ack-id.js';
import { batchKey } from '../model/batch.js';
import { SECOND_MS } from '../model/clock.js';
import { groupBy } from '../model/collections.js';
import { mapConcurrently, TRY_AGAIN, untilSettled } from '../model/concurrency.js';
import type { AcknowledgeRequest, ModifyAckDeadlineRequest } from '../model/gen/google/pubsub/v1/pubsub_pb.js';
import * as leases from '../model/leases.js';
import { checkAckDeadline, type SubscriptionRecord } from '../model/subscription.js';
import type { EntryAddress } from '../store/entries.js';
import type { Context } from './context.js';
import { openSubscription } from './lookups.js';

/** Ids from an earlier subscription of the same name are merely stale, and left out. */
function forEachEntry<Ref extends MessageRef, Result>(
  { backlogId }: SubscriptionRecord,
  refs: readonly Ref[],
  work: (address: EntryAddress, refs: Ref[]) => Promise<Result>,
): Promise<Result[]> {
  const current = refs.filter((ref) => ref.backlogId === backlogId);
  const byEntry = groupBy(current, (ref) => batchKey(ref.batch));
  return mapConcurrently(byEntry.values(), (group) => work({ backlogId, batch: group[0].batch }, group));
}

export async function ackMessages(context: Context, subscription: SubscriptionRecord, ackIds: string[]): Promise<void> {
  const { entries } = context.store;
  const allIds = parseAckIds(subscription.settings.name, ackIds);
  await forEachEntry(subscription, allIds, (address, ids) => {
    if (new Set(ids.map((id) => id.index)).size === address.batch.messageCount) return entries.delete(address);
    return untilSettled(context.clock, async () => {
      const entry = await entries.get(address);
      if (!entry) return;
      const acks = leases.acknowledge(entry.leases, ids);
      // Acks are never undone, so an entry that these finish can go without a condition.
      if (leases.isFinished({ ...entry, leases: leases.withChanges(entry.leases, acks) })) return entries.delete(entry);
      if (acks.size === 0) return;
      const written = await entries.recordAcks(entry, acks);
      if (!written) return TRY_AGAIN;
      if (leases.isFinished(written)) await entries.delete(written);
    });
  });
  context.flowControl.acked(allIds);
}

function changeLeases(
  { store, clock }: Context,
  subscription: SubscriptionRecord,
  refs: readonly MessageRef[],
  change: (current: leases.Leases, claims: leases.Claim[], nowMs: number) => leases.Leases,
) {
  return forEachEntry(subscription, refs, (address, claims) =>
    untilSettled(clock, async () => {
      const entry = await store.entries.get(address);
      const changes = entry && change(entry.leases, claims, clock.nowMs());
      if (entry && changes?.size && !(await store.entries.swapLeases(entry, changes))) return TRY_AGAIN;
    }),
  );
}

export async function setDeadlines(
  context: Context,
  subscription: SubscriptionRecord,
  { ackIds, ackDeadlineSeconds }: { ackIds: string[]; ackDeadlineSeconds: number },
): Promise<void> {
  const ids = parseAckIds(subscription.settings.name, ackIds);
  const endsAtMs = context.clock.nowMs() + ackDeadlineSeconds * SECOND_MS;
  await changeLeases(context, subscription, ids, (current, claims, nowMs) =>
    leases.setDeadline(current, claims, endsAtMs, nowMs),
  );
  if (ackDeadlineSeconds > 0) return;
  context.flowControl.ended(ids);
  context.waitingRoom.wake(subscription.settings.name);
}

/** Undoes the leases of messages that never left this instance. */
export async function giveBack(context: Context, subscription: SubscriptionRecord, refs: readonly MessageRef[]) {
  await changeLeases(context, subscription, refs, leases.undoDelivery);
  context.waitingRoom.wake(subscription.settings.name);
}

/** Those of the deliveries that, by the table, have been acked or nacked or have expired. */
export async function endedDeliveries<Ref extends MessageRef>(
  { store, clock }: Context,
  subscription: SubscriptionRecord,
  refs: readonly Ref[],
): Promise<Ref[]> {
  const running = await forEachEntry(subscription, refs, async (address, claims) => {
    const entry = await store.entries.get(address);
    return claims.filter((claim) => entry && leases.runningLease(entry.leases, claim, clock.nowMs()));
  });
  const stillRunning = new Set(running.flat());
  return refs.filter((ref) => !stillRunning.has(ref));
}

export async function acknowledge(context: Context, request: AcknowledgeRequest): Promise<void> {
  await ackMessages(context, await openSubscription(context, request.subscription), request.ackIds);
}

export async function modifyAckDeadline(context: Context, request: ModifyAckDeadlineRequest): Promise<void> {
  checkAckDeadline(request.ackDeadlineSeconds, 0);
  await setDeadlines(context, await openSubscription(context, request.subscription), request);
}
