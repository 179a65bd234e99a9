import { HOUR_MS, MINUTE_MS } from '../model/clock.js';
import { isPush } from '../model/push-config.js';
import {
  idleExpiryMs,
  isDefunct,
  retentionCutoffMs,
  retentionMs,
  type SubscriptionRecord,
} from '../model/subscription.js';
import type { Backlog, Resume, Visit } from '../store/backlogs.js';
import { firstVisitMs } from './backlogs.js';
import type { Context } from './context.js';
import { sweepPushes, syncPush } from './push-wake-ups.js';

export type { Visit };

/** If a worker dies, the sweep repeats its visit after this long. */
const VISIT_LEASE_MS = 2 * MINUTE_MS;
/** Bounds how long expired messages stay readable in the table. */
const LONGEST_VISIT_INTERVAL_MS = 6 * HOUR_MS;
/** A publish that began before a backlog was retired may still add to it, so it is erased once more after this. */
const LATE_WRITER_GRACE_MS = 15 * MINUTE_MS;
/** The longest lease and then the longest backoff. After that, nothing is scheduled by an earlier policy. */
const OLD_POLICY_REACH_MS = 20 * MINUTE_MS;

/** When to come back, where to go on at once, or nothing if the backlog is gone. */
type Outcome = number | Resume | undefined;

/** Runs each minute, and wakes a worker for every visit and every push that is due. */
export async function sweep(context: Context): Promise<void> {
  const { store, clock } = context;
  for await (const visits of store.backlogs.dueForVisit(clock.nowMs())) await store.maintenanceQueue.send(visits);
  await sweepPushes(context);
}

/** Does one bounded step of a backlog's upkeep, and books the next. */
export async function visitBacklog(context: Context, wakeUp: Visit): Promise<void> {
  const { store, clock } = context;
  // Never the same moment again, or a duplicate wake-up would match.
  const leaseEndMs = clock.nowMs() + VISIT_LEASE_MS;
  const claimed = await store.backlogs.moveVisit(wakeUp, leaseEndMs === wakeUp.dueAtMs ? leaseEndMs + 1 : leaseEndMs);
  if (!claimed) return;
  const outcome = await tend(context, claimed.backlog, wakeUp.resume ?? {});
  if (typeof outcome === 'object') await store.maintenanceQueue.send([{ ...claimed.visit, resume: outcome }]);
  else if (outcome !== undefined) await store.backlogs.moveVisit(claimed.visit, outcome);
}

async function tend(context: Context, backlog: Backlog, resume: Resume): Promise<Outcome> {
  const { store, clock } = context;
  const nowMs = clock.nowMs();
  const owner = await store.subscriptions.get(backlog.owner);
  if (owner?.backlogId !== backlog.id) {
    const outcome = await retire(context, backlog);
    if (outcome === undefined) await store.backlogs.delete(backlog);
    return outcome;
  }
  if (isDefunct(owner, nowMs)) {
    await store.subscriptions.deleteIfUnchanged(owner);
    return {};
  }
  if (owner.creatingSinceMs !== undefined) return firstVisitMs(nowMs);
  const latestMs = Math.min(idleExpiryMs(owner), nowMs + Math.min(retentionMs(owner), LONGEST_VISIT_INTERVAL_MS));
  // A detached subscription keeps its empty backlog, whose visits are what expires it.
  if (owner.settings.detached) return (await retire(context, backlog)) ?? latestMs;
  if (!resume.hastening && !resume.erasing && (backlog.pushes || isPush(owner.settings)))
    await syncPush(context, owner);
  return (await keepUp(context, owner, resume, nowMs)) ?? latestMs;
}

async function keepUp({ store }: Context, owner: SubscriptionRecord, resume: Resume, nowMs: number): Promise<Outcome> {
  const sincePolicyChangeMs = nowMs - (owner.hastenedAtMs ?? 0);
  if (sincePolicyChangeMs < OLD_POLICY_REACH_MS && !resume.erasing) {
    const hastening = await store.backlogItems.hastenSome(owner.backlogId, nowMs, resume.hastening);
    if (hastening) return { hastening };
  }
  const erasing = await store.backlogItems.eraseSome(owner.backlogId, retentionCutoffMs(owner, nowMs), resume.erasing);
  if (erasing) return { erasing };
  // Requests that were in flight, and rows that the index had not yet shown, still follow the old policy.
  if (sincePolicyChangeMs < MINUTE_MS / 2) return firstVisitMs(nowMs);
}

/** Takes the backlog off its topic and empties it. Returns nothing once no writer can still reach it. */
async function retire({ store, clock }: Context, backlog: Backlog): Promise<Outcome> {
  const nowMs = clock.nowMs();
  if (backlog.retiredAtMs === undefined) await store.backlogs.retire(backlog, nowMs);
  await store.topics.raiseRevision(backlog.topicName, backlog.topicUid);
  await store.pushStates.delete({ subscription: backlog.owner, backlogId: backlog.id });
  if (await store.backlogItems.eraseSome(backlog.id)) return {};
  const lastWriteMs = (backlog.retiredAtMs ?? nowMs) + LATE_WRITER_GRACE_MS;
  return nowMs < lastWriteMs ? lastWriteMs : undefined;
}
