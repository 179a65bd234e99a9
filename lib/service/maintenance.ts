import { HOUR_MS, MINUTE_MS } from '../model/clock.js';
import { idleExpiryMs, isDefunct, retentionCutoffMs, retentionMs } from '../model/subscription.js';
import type { Backlog } from '../store/backlogs.js';
import type { DueRow } from '../store/due-index.js';
import { firstVisitMs } from './backlogs.js';
import type { Context } from './context.js';

/** If a worker dies, the sweep repeats its visit after this long. */
const VISIT_LEASE_MS = 2 * MINUTE_MS;
/** Bounds how long expired messages stay readable in the table. */
const LONGEST_VISIT_INTERVAL_MS = 6 * HOUR_MS;
/** A publish that began before a backlog was retired may still add to it, so it is erased once more after this. */
const LATE_WRITER_GRACE_MS = 15 * MINUTE_MS;

const CONTINUE = 'continue';

/** When to come back, if ever. */
type NextVisit = number | typeof CONTINUE | undefined;

/** Runs each minute, and wakes a worker for every backlog whose visit is due. */
export async function sweep({ store, clock }: Context): Promise<void> {
  for await (const visits of store.backlogs.dueForVisit(clock.nowMs())) await store.maintenanceQueue.send(visits);
}

/** Does one bounded step of a backlog's upkeep, and books the next. */
export async function visitBacklog(context: Context, wakeUp: DueRow): Promise<void> {
  const { store, clock } = context;
  // Never the same moment again, or a duplicate wake-up would match.
  const leaseEndMs = clock.nowMs() + VISIT_LEASE_MS;
  const claimed = await store.backlogs.moveVisit(wakeUp, leaseEndMs === wakeUp.dueAtMs ? leaseEndMs + 1 : leaseEndMs);
  if (!claimed) return;
  const next = await tend(context, claimed.backlog);
  if (next === CONTINUE) await store.maintenanceQueue.send([claimed.visit]);
  else if (next !== undefined) await store.backlogs.moveVisit(claimed.visit, next);
}

async function tend(context: Context, backlog: Backlog): Promise<NextVisit> {
  const { store, clock } = context;
  const nowMs = clock.nowMs();
  const owner = await store.subscriptions.get(backlog.owner);
  if (owner?.backlogId !== backlog.id) {
    const next = await retire(context, backlog);
    if (next === undefined) await store.backlogs.delete(backlog);
    return next;
  }
  if (isDefunct(owner, nowMs)) {
    await store.subscriptions.deleteIfUnchanged(owner);
    return CONTINUE;
  }
  if (owner.creatingSinceMs !== undefined) return firstVisitMs(nowMs);
  // A detached subscription keeps its empty backlog, whose visits are what expires it.
  if (owner.settings.detached)
    return (await retire(context, backlog)) ?? Math.min(idleExpiryMs(owner), nowMs + LONGEST_VISIT_INTERVAL_MS);
  if (!(await store.entries.eraseSome(backlog.id, retentionCutoffMs(owner, nowMs)))) return CONTINUE;
  return Math.min(idleExpiryMs(owner), nowMs + Math.min(retentionMs(owner), LONGEST_VISIT_INTERVAL_MS));
}

/** Takes the backlog off its topic and empties it. Returns nothing once no writer can still reach it. */
async function retire({ store, clock }: Context, backlog: Backlog): Promise<NextVisit> {
  const nowMs = clock.nowMs();
  if (backlog.retiredAtMs === undefined) await store.backlogs.retire(backlog, nowMs);
  await store.topics.raiseRevision(backlog.topicName, backlog.topicUid);
  if (!(await store.entries.eraseSome(backlog.id))) return CONTINUE;
  const lastWriteMs = (backlog.retiredAtMs ?? nowMs) + LATE_WRITER_GRACE_MS;
  return nowMs < lastWriteMs ? lastWriteMs : undefined;
}
