// A new backlog (a store of messages) is filled by a backfill, which copies from older backlogs, its sources. A source
// may itself be only half filled. If C is to be filled from B while B is still being filled from A, then B lacks some
// of A's messages, so C must read A as well: C inherits the source A.

import type { Backfill, BackfillSource } from '../../store/backlogs.js';
import { groupBy } from '../../util/collections.js';
import { mapConcurrently } from '../../util/concurrency.js';
import type { Service } from '../core/service.js';

/** Returns A as a source of C, given A as a source of B (`inner`) and B as a source of C (`outer`). */
const inherit = (inner: BackfillSource, outer: BackfillSource): BackfillSource => ({
  ...inner,
  // A message must pass both backfills' limits, on when it was first due and on when it was published.
  fromMs: Math.max(inner.fromMs, outer.fromMs),
  publishedFromMs: Math.max(inner.publishedFromMs ?? 0, outer.publishedFromMs ?? 0),
  // Acked messages come back only if both seeks find them retained.
  retainedFromMs: inner.retainedFromMs && outer.retainedFromMs && Math.max(inner.retainedFromMs, outer.retainedFromMs),
  // C need not apply its filter to A if all of A passes B's filter, and all of B passes C's.
  isFiltered: inner.isFiltered && outer.isFiltered,
  isInherited: true,
});

const unfinishedSourcesOf = (backfill: Backfill | undefined) => backfill?.sources.slice(backfill.finishedSources) ?? [];

/** Makes one source of several mentions of the same backlog, wide enough to cover them all. */
const mergeMentions = (mentions: [BackfillSource, ...BackfillSource[]]): BackfillSource => ({
  ...mentions[0],
  fromMs: Math.min(...mentions.map(({ fromMs }) => fromMs)),
  publishedFromMs: Math.min(...mentions.map(({ publishedFromMs = 0 }) => publishedFromMs)),
  // This keeps those limits, but searches the whole backlog for messages within them, as some are stored out of order.
  isFromStart: mentions.some(({ isFromStart }) => isFromStart) || undefined,
  // An archive that is still being filled from this backlog lacks batches for that reason, and not for a slow publish.
  retainedFromMs: mentions.every(({ retainedFromMs }) => retainedFromMs) ? mentions[0].retainedFromMs : undefined,
  // B's backfill keeps an inherited source from being erased. If C also reads it directly, C's must do so itself.
  isInherited: mentions.every(({ isInherited }) => isInherited) || undefined,
});

/** Returns the sources, each after those that are inherited through it, and with no backlog listed twice. */
export async function withInheritedSources({ store }: Service, sources: BackfillSource[]): Promise<BackfillSource[]> {
  const expanded = await mapConcurrently(sources, async (source) => {
    const backlog = await store.backlogs.get(source);
    const inherited = unfinishedSourcesOf(backlog?.fill).map((inner) => inherit(inner, source));
    return [...inherited, source];
  });
  return [...groupBy(expanded.flat(), ({ id }) => id).values()].map(mergeMentions);
}
