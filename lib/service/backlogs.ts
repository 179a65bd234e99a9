// A backlog lives as long as its owner's record names it. Admin calls change only that record; maintenance visits
// the backlog, reads the record, and does whatever follows from it.
import { MINUTE_MS, SECOND_MS } from '../model/clock.js';
import type { SubscriptionRecord } from '../model/subscription.js';
import type { BacklogAddress } from '../store/backlogs.js';
import { bestEffort, type Context } from './context.js';

/** Long enough for the admin call that books the visit to have ended, and unlikely to equal another booking. */
export const firstVisitMs = (nowMs: number): number => nowMs + MINUTE_MS + Math.floor(Math.random() * 10 * SECOND_MS);

export function backlogOf({ topicUid, settings, backlogId }: SubscriptionRecord): BacklogAddress {
  return { topicUid, owner: settings.name, id: backlogId };
}

/** Makes a change that the backlog must follow. The visit is booked first, so that dying half way cannot skip it. */
export async function changeOwner<Result>(
  context: Context,
  subscription: SubscriptionRecord,
  change: () => Promise<Result>,
): Promise<Result> {
  const { store, clock, waitingRoom } = context;
  const visit = await store.backlogs.scheduleVisit(backlogOf(subscription), firstVisitMs(clock.nowMs()));
  const result = await change();
  waitingRoom.wake(subscription.settings.name);
  if (visit) await bestEffort(context, 'wake maintenance', store.maintenanceQueue.send([visit]));
  return result;
}
