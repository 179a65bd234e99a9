// The copying in a backfill, which fills a new backlog (the target) with the unacked messages of older ones (sources).
// A source is read as entries, which are table items for one published batch each. A `Copy` is an entry's unacked part.

import pLimit from 'p-limit';
import type { Batch } from '../../model/messages/batch.js';
import type { Backfill, BackfillSource, Backlog } from '../../store/backlogs.js';
import type { Copy } from '../../store/copies.js';
import type { EntryItem } from '../../store/entry-item.js';
import type { StepAllowance } from '../../util/step-allowance.js';
import type { Service } from '../core/service.js';
import { copyInto, narrowTo } from './copying.js';
import { upgradeIfScheduled } from './formats.js';
import { growWithLoad } from './shard-growth.js';

/** A published batch writes to the index of due times about five times before it is acked. A copy writes there once. */
const COPIES_PER_UNIT_OF_LOAD = 5;

/**
 * A message that was redriven to one subscription names it in `onlyFor`. This leaves out the copies that name another
 * subscription, and removes `onlyFor` from the rest.
 */
function meantFor(owner: string, copies: Copy[]): Copy[] {
  const kept: Copy[] = [];
  for (const { onlyFor, ...copy } of copies) if (onlyFor === undefined || onlyFor === owner) kept.push(copy);
  return kept;
}

/**
 * Returns a function that counts copies as load on the target, and gives the target as it then is: a busy one gets more
 * shards of the index of due times. Concurrent calls take turns, so that they do not all add the same shards.
 */
function growerOf(context: Service, target: Backlog): (copies: Copy[]) => Promise<Backlog> {
  let grown = target;
  const inTurn = pLimit(1);
  return (copies) => {
    const counted = copies.filter((_, position) => position % COPIES_PER_UNIT_OF_LOAD === 0);
    return inTurn(async () => {
      grown = await growWithLoad(context, grown, counted);
      return grown;
    });
  };
}

interface Route {
  source: BackfillSource;
  target: Backlog;
  /** In a seek, the backlog in which the subscription retains acked messages gets the same copies. */
  archive: Backlog | undefined;
}

/** Returns a function that copies a page of the source's entries, and reports each batch that it has copied. */
function copierFor(context: Service, route: Route, onCopied: (batch: Batch) => void) {
  const { source, archive } = route;
  const { owner, filter } = route.target;
  const growTarget = growerOf(context, route.target);
  return async (entries: EntryItem[]) => {
    const unacked = meantFor(owner, await context.store.copies.unackedOf(source.id, entries, source.retainedFromMs));
    // `isFiltered` says that all the source's messages are already known to pass the target's filter.
    const wanted = source.isFiltered ? unacked : await narrowTo(context, filter, unacked);
    const target = await growTarget(wanted);
    // An older Pombo would misread a message that is to be delivered later, so the target is first marked as too new.
    await upgradeIfScheduled(context, target, wanted);
    await copyInto(context, target, wanted);
    // A retired archive is being erased.
    if (archive && archive.retiredAtMs === undefined) await copyInto(context, archive, wanted);
    for (const { batch } of wanted) onCopied(batch);
  };
}

/** Copies as much of the next source as `allowance` admits, and returns the backfill's new progress. */
export async function copySome(
  context: Service,
  target: Backlog,
  backfill: Backfill,
  allowance: StepAllowance,
): Promise<Backfill> {
  const { backlogItems, backlogs } = context.store;
  const source = backfill.sources[backfill.finishedSources];
  if (!source) return backfill;
  const { topicUid, owner } = target;
  const archiveId = backfill.alsoInto;
  const archive = archiveId === undefined ? undefined : await backlogs.get({ topicUid, owner, id: archiveId });
  let { oldestMs } = backfill;
  const copyPage = copierFor(context, { source, target, archive }, ({ publishTimeMs }) => {
    oldestMs = Math.min(oldestMs ?? publishTimeMs, publishTimeMs);
  });
  // A filter must read the messages' content, and only then does a batch's size count against the allowance.
  const readsBodies = !source.isFiltered && target.filter !== '';
  // An entry whose key is damaged has no batch.
  const isAdmitted = (batch?: Batch) => allowance.admit(readsBodies ? (batch?.totalBytes ?? 0) : 0);
  const { id: sourceId, ...span } = source;
  const cursor = await backlogItems.readSome(sourceId, span, backfill.cursor, copyPage, isAdmitted);
  // There is no cursor once the source has been read to its end.
  const finishedSources = cursor ? backfill.finishedSources : backfill.finishedSources + 1;
  return { ...backfill, oldestMs, cursor, finishedSources };
}
