// Reads a subscription's stored messages, its backlog, so that they can be counted at a bounded cost. A small backlog
// is read whole. A large one is sampled, and each item that is read gets a weight, which is how many it stands for.
//
// Three parts are sampled separately: batches that are due, batches that are scheduled for later, and lanes. A lane is
// the queue of one ordering key's batches. The table also has an index, whose rows list batches and lanes by when they
// are next due.

import type { Table } from '../../drivers/table.js';
import { LONGEST_RETENTION_MS } from '../../model/limits.js';
import { mapConcurrently } from '../../util/concurrency.js';
import type { EntryItem } from '../entry-item.js';
import { type NextSequenceOf, sampleLanes } from './lanes.js';
import { samplePeriod } from './periods.js';
import { SampleReader, type SampleTerms } from './reader.js';
import { type Sample, withWeight } from './sample.js';
import { TombstoneSkipper } from './tombstones.js';

/**
 * How many blocks of 4 KB a rough count and a careful one are allowed to read. Each part has its own allowance, so that
 * the other two cannot crowd out the batches that are due.
 */
const MOST_BLOCKS = {
  rough: { due: 335, scheduled: 200, lanes: 250 },
  careful: { due: 700, scheduled: 700, lanes: 1100 },
};
/** A backlog is spread over several partitions. This many items are read first from each, to see if that is all. */
const FIRST_PAGE_ITEMS = 12;
/** A period that is sampled needs an end, and no message can be scheduled this far ahead. */
const BEYOND_ANY_SCHEDULE_MS = 2 * LONGEST_RETENTION_MS;
/** A pull that finds under 16 due rows leaves those that it leases among them, so this many are read to get past. */
const OLDEST_ROWS_TO_READ = 17;
/** This many rows that are not yet due are read, to find the next message that will be. */
const NEXT_ROWS_TO_READ = 2;
/** Two items are read for each row, since a lane's row points to the lane's own item, and its first batch is next. */
const ITEMS_PER_ROW = 2;
const WEIGHT = { itselfOnly: 1, uncounted: 0 };

/** Finds by the index the batches that have been ready longest, and those that come due next. */
async function readOldestAndNextDue(reader: SampleReader): Promise<EntryItem[]> {
  const { fromMs: retainedFromMs, nowMs, hasLanes } = reader.terms;
  // A lane whose first batch has expired can still hold newer ones, so with lanes the index is read from its start.
  const rowsFromMs = hasLanes ? 0 : Math.max(0, retainedFromMs);
  const oldest = await reader.firstRows(rowsFromMs, nowMs, OLDEST_ROWS_TO_READ);
  const nextDue = await reader.firstRows(nowMs + 1, Number.MAX_SAFE_INTEGER, NEXT_ROWS_TO_READ);
  const pages = await mapConcurrently([...oldest, ...nextDue], ({ pk, sk }) => reader.page(pk, sk, ITEMS_PER_ROW));
  return pages.flatMap(({ items }) => items);
}

/**
 * Returns weighted items for the batches that have not expired. The count is exact unless `isEstimate` is set. With
 * `isLowerBound` there may be many more. `missesNewest` is set if lanes were sampled. Only the start of a long lane
 * is read then, so the total holds, but the share of it that is recent does not.
 * `nextSequenceOf` reads an ordering key's counter, from which the length of a long lane is estimated.
 */
export async function sampleBacklog(table: Table, terms: SampleTerms, nextSequenceOf: NextSequenceOf): Promise<Sample> {
  const { fromMs: retainedFromMs, nowMs, hasLanes } = terms;
  const mostBlocks = MOST_BLOCKS[terms.isRough ? 'rough' : 'careful'];
  const reader = new SampleReader(table, terms);
  const firstPages = await reader.readFirstPages(FIRST_PAGE_ITEMS);
  const firstItems = firstPages.flatMap(({ items }) => items);
  const hasReadAll = firstPages.every(({ nextSk }) => !nextSk);
  if (hasReadAll) return { items: withWeight(firstItems, WEIGHT.itselfOnly) };

  const tombstones = new TombstoneSkipper(reader);
  const past = { fromMs: retainedFromMs, untilMs: nowMs + 1 };
  const future = { fromMs: nowMs + 1, untilMs: nowMs + BEYOND_ANY_SCHEDULE_MS };
  const parts = [
    await samplePeriod(reader, tombstones, past, mostBlocks.due),
    await samplePeriod(reader, tombstones, future, mostBlocks.scheduled),
  ];
  if (hasLanes) parts.push(await sampleLanes(reader, nextSequenceOf, mostBlocks.lanes));

  const isEstimate = tombstones.mayHaveSkippedLive || parts.some((part) => part.isEstimate);
  // A sample can miss the oldest message, or the next to come due. They are added for their times, with no weight.
  const forTimesOnly = isEstimate ? [...firstItems, ...(await readOldestAndNextDue(reader))] : [];
  return {
    items: [...parts.flatMap(({ items }) => items), ...withWeight(forTimesOnly, WEIGHT.uncounted)],
    isEstimate,
    isLowerBound: parts.some((part) => part.isLowerBound),
    missesNewest: parts.some((part) => part.missesNewest),
  };
}
