// Copies unacked messages from one backlog to another, as a seek or a new snapshot must. A backlog is a subscription's
// stored messages, or an archive of them. It has one table item, an entry, for each batch of published messages, and it
// is entries that are copied. The messages' content, the body, is shared: only the reference to it is copied.

import { isDeepStrictEqual } from 'node:util';
import { allOf, equal, present, remove, set } from '../drivers/operations.js';
import type { Table } from '../drivers/table.js';
import { unackedMembers } from '../model/delivery/leases.js';
import { type LanePosition, pendingMembers } from '../model/delivery/ordering.js';
import { groupBy, range } from '../util/collections.js';
import { mapConcurrently } from '../util/concurrency.js';
import type { Log } from '../util/log.js';
import { damagedKey, type EntryAddress, entryKey, isLaneName, parseEntryKey } from './backlog-keys.js';
import type { BacklogTarget } from './backlogs.js';
import { damaged, isCount, skipDamaged } from './damage.js';
import type { EntryContent, EntryStore } from './entries.js';
import { decodeEntry, type Entry, type EntryItem, isTombstone } from './entry-item.js';
import type { LaneStore } from './lanes.js';
import { formatIndexes } from './lease-codec.js';

/** What is to be copied of one entry. Its `members` are the indexes in the batch of the messages to copy. */
export interface Copy extends EntryContent {
  batch: EntryAddress['batch'];
  /** If set, a target that has nothing of the batch yet gets these members, which include the acked ones. */
  membersIfNew?: readonly number[] | undefined;
}

/** With ordering, a key's entries queue in what is called a lane. `lanePosition` is set if the source was in one. */
interface SourceCopy extends Copy {
  lanePosition: LanePosition | undefined;
}

const isLanePosition = (order: LanePosition | null) => isLaneName(order?.lane) && isCount(order?.sequence);

/** Returns the entry's members together with the copy's, or undefined if the entry should stay as it is. */
function mergedMembers(entry: Entry, copy: EntryContent): number[] | undefined {
  // Nothing is delivered from a backlog until all has been copied into it. So if the entry has delivered a message,
  // this is a late repeat of a copy that was already made.
  const hasDelivered = entry.cursor > 0;
  if (hasDelivered) return undefined;
  const members = [...new Set([...entry.members, ...copy.members])].sort((a, b) => a - b);
  return members.length === entry.members.length ? undefined : members;
}

export class Copies {
  readonly #table: Table;
  readonly #entries: EntryStore;
  readonly #lanes: LaneStore;
  readonly #skipDamaged: (error: unknown) => undefined;

  constructor(table: Table, entries: EntryStore, lanes: LaneStore, log: Log) {
    this.#table = table;
    this.#entries = entries;
    this.#lanes = lanes;
    this.#skipDamaged = skipDamaged(log);
  }

  /**
   * Returns the unacked part of each entry among the items. An entry that cannot be read is taken whole. Batches that
   * were published from `retainedFromMs` on are given `membersIfNew`.
   */
  async unackedOf(backlogId: string, items: readonly EntryItem[], retainedFromMs = Infinity): Promise<Copy[]> {
    const copies = items.flatMap((item) => this.#copyOf(backlogId, item, retainedFromMs) ?? []);
    const byLane = groupBy(copies, ({ lanePosition }) => lanePosition?.lane);
    const unacked = await mapConcurrently(byLane, ([lane, group]) => this.#withoutAcksOfLane(backlogId, lane, group));
    return unacked.flat().filter(({ members }) => members.length > 0);
  }

  /** Returns undefined for an acked entry, or an item whose key is not an entry's. */
  #copyOf(backlogId: string, item: EntryItem, retainedFromMs: number): SourceCopy | undefined {
    if (isTombstone(item)) return undefined;
    const address = parseEntryKey(item.sk);
    if (!address) return this.#skipDamaged(damagedKey(item));
    const { batch, lanePosition } = address;
    const { all, unacked: members } = this.#membersOf({ backlogId, ...address }, item);
    const membersIfNew = batch.publishTimeMs >= retainedFromMs ? all : undefined;
    const order = this.#orderToCopy(lanePosition, item);
    const { body, areDeadLetters, origin, onlyFor } = item;
    return { batch, lanePosition, members, membersIfNew, body, order, areDeadLetters, origin, onlyFor };
  }

  /**
   * Returns the place that the copy takes if its target is ordered. An unordered backlog has no lanes, so its entries
   * keep the place that they would have had in `order`, for just this purpose.
   */
  #orderToCopy(lanePosition: LanePosition | undefined, item: EntryItem): LanePosition | undefined {
    const order = lanePosition ?? item.order;
    if (order === undefined || isLanePosition(order)) return order;
    // The copy goes without the damaged order, since delivering out of order is better than losing the message.
    this.#skipDamaged(damaged(`The order of the entry ${item.sk}`));
    return undefined;
  }

  #membersOf(address: EntryAddress, item: EntryItem): { all: readonly number[]; unacked: number[] } {
    try {
      const entry = decodeEntry(address, item);
      return { all: entry.members, unacked: unackedMembers(entry) };
    } catch (error) {
      // The damaged entry's acks are unknown, so all its messages are copied: a duplicate is better than a loss.
      this.#skipDamaged(error);
      const all = range(address.batch.messageCount);
      return { all, unacked: all };
    }
  }

  /** Leaves out the acked messages of a lane, which has its own item for acks. Copies with no lane pass unchanged. */
  async #withoutAcksOfLane(backlogId: string, lane: string | undefined, copies: SourceCopy[]): Promise<Copy[]> {
    const stored = lane === undefined ? undefined : await this.#lanes.get({ backlogId, lane }).catch(this.#skipDamaged);
    // A missing or damaged lane shows no acks, so all its messages are copied.
    const batchesWithLeases = stored?.open ?? [];
    return copies.map(({ lanePosition, ...copy }) => {
      if (!lanePosition) return copy;
      return { ...copy, members: pendingMembers(batchesWithLeases, { ...copy, lanePosition }) };
    });
  }

  async read(addresses: readonly EntryAddress[]): Promise<EntryItem[]> {
    const items = await mapConcurrently(addresses, (address) => this.#table.get<EntryItem>(entryKey(address)));
    return items.filter((item) => item !== undefined);
  }

  /** Creates the entry, or merges the copy into the one that is there. Returns false if it must be retried. */
  async merge(address: EntryAddress, content: Omit<Copy, 'batch'>, target: BacklogTarget): Promise<boolean> {
    const { membersIfNew = content.members } = content;
    if (await this.#entries.add(address, { ...content, members: membersIfNew }, target)) return true;
    const entry = await this.#entries.get(address).catch((error) => {
      this.#skipDamaged(error);
      return 'damaged' as const;
    });
    // The entry was deleted between the two calls, so a retry can create it.
    if (!entry) return false;
    if (entry === 'damaged') {
      // A new body is the only possible repair. Without it the copy is dropped, and the entry stays as damaged as it
      // was. The damage has been logged, and retries would never end.
      const gotNewBody = content.body && (await this.#replaceBody(address, content));
      if (!gotNewBody) return true;
      // The entry may be readable now. Leaving out the body makes this second try the last.
      return this.merge(address, { ...content, body: undefined }, target);
    }
    if (content.body && !isDeepStrictEqual(entry.body, content.body)) await this.#replaceBody(address, content);

    const storedMembers = entry.item.members;
    const hasWholeBatch = storedMembers === undefined;
    if (hasWholeBatch) return true;
    const members = mergedMembers(entry, content);
    if (!members) return true;
    const unchanged = allOf(equal('members', storedMembers), equal('cursor', 0));
    return (await this.#table.update(entry.item, [set('members', formatIndexes(members))], unchanged)) !== undefined;
  }

  /** Gives an archive's partial entry `members`, which must be all of the batch that it could hold. It needs no read. */
  async complete(address: EntryAddress, members: readonly number[]): Promise<void> {
    const isWholeBatch = members.length === address.batch.messageCount;
    const change = isWholeBatch ? remove('members') : set('members', formatIndexes(members));
    await this.#table.update(entryKey(address), [change], present('members'));
  }

  /**
   * Gives the entry this copy's body, unless it has delivered a message. Two copies of a batch differ in body only if
   * one is damaged, and the later copy wins. A seek to a time copies from the subscription's own backlog last, so a
   * damaged archive cannot spoil a message that could be delivered before the seek.
   */
  #replaceBody(address: EntryAddress, content: EntryContent): Promise<EntryItem | undefined> {
    return this.#table.update<EntryItem>(entryKey(address), [set('body', content.body)], equal('cursor', 0));
  }
}
