import { type AckId, parseAckIds } from '../model/ack-id.js';
import { batchKey } from '../model/batch.js';
import { SECOND_MS } from '../model/clock.js';
import { groupBy } from '../model/collections.js';
import { mapConcurrently, TRY_AGAIN, untilSettled } from '../model/concurrency.js';
import type { AcknowledgeRequest, ModifyAckDeadlineRequest } from '../model/gen/google/pubsub/v1/pubsub_pb.js';
import * as leases from '../model/leases.js';
import { checkAckDeadline } from '../model/subscription.js';
import type { EntryAddress } from '../store/entries.js';
import type { Context } from './context.js';
import { openSubscription } from './lookups.js';

async function forEachEntry(
  context: Context,
  request: { subscription: string; ackIds: string[] },
  work: (address: EntryAddress, ids: AckId[]) => Promise<void>,
): Promise<void> {
  const { backlogId } = await openSubscription(context, request.subscription);
  // Ids from an earlier subscription of the same name are merely stale.
  const ids = parseAckIds(request.subscription, request.ackIds).filter((id) => id.backlogId === backlogId);
  const byEntry = groupBy(ids, (id) => batchKey(id.batch));
  await mapConcurrently(byEntry.values(), (group) => work({ backlogId, batch: group[0].batch }, group));
}

export async function acknowledge(context: Context, request: AcknowledgeRequest): Promise<void> {
  const { entries } = context.store;
  await forEachEntry(context, request, (address, ids) => {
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
}

export async function modifyAckDeadline(context: Context, request: ModifyAckDeadlineRequest): Promise<void> {
  const { store, clock, waitingRoom } = context;
  checkAckDeadline(request.ackDeadlineSeconds, 0);
  const endsAtMs = clock.nowMs() + request.ackDeadlineSeconds * SECOND_MS;
  await forEachEntry(context, request, (address, ids) =>
    untilSettled(clock, async () => {
      const entry = await store.entries.get(address);
      const changes = entry && leases.setDeadline(entry.leases, ids, endsAtMs, clock.nowMs());
      if (entry && changes?.size && !(await store.entries.swapLeases(entry, changes))) return TRY_AGAIN;
    }),
  );
  if (request.ackDeadlineSeconds === 0) waitingRoom.wake(request.subscription);
}
