import { crc32 } from 'node:zlib';
import { type Batch, batchKey, batchKeyFloor, parseBatchKey } from '../model/batch.js';
import { range } from '../model/collections.js';
import { mapConcurrently } from '../model/concurrency.js';
import { PubSubError } from '../model/errors.js';
import { type Lease, type Leases, nextRedeliveryMs, type Progress, withChanges } from '../model/leases.js';
import { type BodyRef, dataExpirySec } from './bodies.js';
import { dueRows } from './due-index.js';
import { allOf, attribute, type Changes, type Expression, expr, ITEM_EXISTS, ITEM_IS_NEW } from './expression.js';
import { firstLeaseBase, formatLeases, parseFirstLease, parseLeases } from './lease-codec.js';
import type { Key, Table } from './table.js';
import { KEY_PREFIX } from './table-definition.js';

export interface EntryAddress {
  backlogId: string;
  batch: Batch;
}

/** One batch in one backlog. */
export interface Entry extends EntryAddress, Progress {
  body: BodyRef;
  /** No later than the first moment at which one of its messages may go out. */
  dueAtMs: number;
  /** As it was read, for conditions to compare with. */
  item: EntryItem;
}

interface EntryItem extends Key {
  body: BodyRef;
  cursor: number;
  /** By token. */
  leases: Record<string, string | bigint | number>;
  acked?: Set<number>;
  /** Counts the writes that cut a lease short. */
  cuts: number;
  dueShard: string;
  dueAtMs: number;
  expiresAtSec: number;
}

/** Spreads a backlog's writes, since one DynamoDB partition takes 1,000 units a second. Part of the format. */
const PARTITIONS = 16;
const ERASED_PER_PARTITION = 100;

const partitionKey = (backlogId: string, partition: number) => `${KEY_PREFIX.entry}${backlogId}#${partition}`;

function keyOf({ backlogId, batch }: EntryAddress): Key {
  const sk = batchKey(batch);
  return { pk: partitionKey(backlogId, crc32(sk) % PARTITIONS), sk };
}

const leaseOf = (token: string) => expr`#leases.${attribute(token)}`;

function decode({ backlogId, batch }: EntryAddress, item: EntryItem): Entry {
  try {
    const members = range(batch.messageCount);
    const leases = new Map<number, Lease>();
    for (const [token, stored] of Object.entries(item.leases)) {
      const own =
        typeof stored === 'string' ? parseLeases(token, stored) : parseFirstLease(token, BigInt(stored), members);
      for (const [index, lease] of own) leases.set(index, item.acked?.has(index) ? { ...lease, acked: true } : lease);
    }
    return { backlogId, batch, members, leases, cursor: item.cursor, body: item.body, dueAtMs: item.dueAtMs, item };
  } catch (cause) {
    throw new PubSubError('DATA_LOSS', `The stored state of message ${batch.firstMessageId} is damaged.`, { cause });
  }
}

/**
 * Every write names only the leases that it changes, so that the holders of different leases on one entry never
 * make each other retry. Each returns the entry as written, or nothing if its condition failed.
 */
export class EntryStore {
  readonly #table: Table;

  constructor(table: Table) {
    this.#table = table;
  }

  /** Conditional, so that a repeat cannot reset the leases of an entry that has already gone out. */
  async add(address: EntryAddress, body: BodyRef): Promise<void> {
    await this.#table.put<EntryItem>(
      {
        ...keyOf(address),
        body,
        cursor: 0,
        leases: {},
        cuts: 0,
        dueShard: `${address.backlogId}#0`,
        dueAtMs: address.batch.publishTimeMs,
        expiresAtSec: dataExpirySec(address.batch),
      },
      ITEM_IS_NEW,
    );
  }

  async get(address: EntryAddress): Promise<Entry | undefined> {
    const item = await this.#table.get<EntryItem>(keyOf(address));
    return item && decode(address, item);
  }

  /** Yields pages of the batches that the index proposes, longest due first. */
  async *due(
    backlogId: string,
    period: { fromMs: number; untilMs: number },
    pageSize: number,
  ): AsyncGenerator<Batch[]> {
    for await (const rows of dueRows(this.#table, `${backlogId}#0`, period, pageSize)) {
      rows.sort((a, b) => a.dueAtMs - b.dueAtMs || (a.sk < b.sk ? -1 : 1));
      yield rows.flatMap((row) => parseBatchKey(row.sk) ?? []);
    }
  }

  /** Leases the next `count` messages that have never gone out, wherever the cursor stands when the write lands. */
  leaseFresh(entry: Entry, { token, endsAtMs, count }: { token: string; endsAtMs: number; count: number }) {
    const set = [
      expr`${leaseOf(token)} = #cursor + ${firstLeaseBase(endsAtMs, count)}`,
      expr`#cursor = #cursor + ${count}`,
    ];
    if (count === entry.members.length) {
      // The only holder knows when the entry next comes due, which saves a second write.
      return this.#update(entry, { set: [...set, expr`#dueAtMs = ${endsAtMs}`] }, [expr`#cursor = ${0}`]);
    }
    const someAreFresh = expr`#cursor < ${entry.members.length}`;
    const notARepeat = expr`attribute_not_exists(${leaseOf(token)})`;
    return this.#update(entry, { set }, [someAreFresh, notARepeat]);
  }

  /** Replaces some messages' leases, provided that nobody has touched those leases since the entry was read. */
  swapLeases(entry: Entry, changes: Leases): Promise<Entry | undefined> {
    const after = [...withChanges(entry.leases, changes)];
    const tokens = new Set(
      [...changes].flatMap(([index, { token }]) => [token, entry.leases.get(index)?.token ?? token]),
    );
    const update: Required<Changes> = { set: [], remove: [], add: [] };
    const conditions = [...tokens].map((token) => leaseUnchanged(entry, token));
    for (const token of tokens) {
      const own = after.filter(([, lease]) => lease.token === token);
      if (own.length > 0) update.set.push(expr`${leaseOf(token)} = ${formatLeases(own)}`);
      else update.remove.push(leaseOf(token));
    }
    if ([...changes].some(([index, lease]) => lease.endsAtMs < (entry.leases.get(index)?.endsAtMs ?? 0))) {
      const dueAtMs = Math.min(entry.dueAtMs, nextRedeliveryMs(changes));
      update.set.push(expr`#dueAtMs = ${dueAtMs}`);
      update.add.push(expr`#cuts ${1}`);
      conditions.push(expr`#dueAtMs >= ${dueAtMs}`);
    }
    return this.#update(entry, update, conditions);
  }

  /** Drops the leases that are now wholly acked. Other acks join a set, which needs no comparison. */
  recordAcks(entry: Entry, acks: Leases): Promise<Entry | undefined> {
    const stillHeld = [...withChanges(entry.leases, acks).values()].filter((lease) => !lease.acked);
    const openTokens = new Set(stillHeld.map((lease) => lease.token));
    const closedTokens = [...new Set([...acks.values()].map((lease) => lease.token))].filter((t) => !openTokens.has(t));
    const partial = new Set([...acks].filter(([, lease]) => openTokens.has(lease.token)).map(([index]) => index));
    return this.#update(
      entry,
      { remove: closedTokens.map(leaseOf), add: partial.size > 0 ? [expr`#acked ${partial}`] : [] },
      closedTokens.map((token) => leaseUnchanged(entry, token)),
    );
  }

  /** Takes the entry out of pulls' way, unless a lease was cut short since it was read. */
  async postpone(entry: Entry, dueAtMs: number): Promise<void> {
    const noLeaseWasCut = expr`#cuts = ${entry.item.cuts}`;
    await this.#table.update(keyOf(entry), { set: [expr`#dueAtMs = ${dueAtMs}`] }, noLeaseWasCut);
  }

  /** Keeps an unreadable entry, but out of pulls' way for a while. */
  async setAside(address: EntryAddress, untilMs: number): Promise<void> {
    await this.#table.update(keyOf(address), { set: [expr`#dueAtMs = ${untilMs}`] }, ITEM_EXISTS);
  }

  async delete(address: EntryAddress): Promise<void> {
    await this.#table.delete(keyOf(address));
  }

  /** Deletes a bounded number of entries, all or those published up to a moment. Says whether none is left. */
  async eraseSome(backlogId: string, publishedUntilMs?: number): Promise<boolean> {
    const finished = await mapConcurrently(range(PARTITIONS), async (partition) => {
      const conditions = [expr`#pk = ${partitionKey(backlogId, partition)}`];
      if (publishedUntilMs !== undefined) conditions.push(expr`#sk < ${batchKeyFloor(publishedUntilMs + 1)}`);
      const pages = this.#table.query<Key>({
        where: allOf(...conditions),
        attributes: expr`#pk, #sk`,
        pageSize: ERASED_PER_PARTITION,
      });
      const first = await pages.next();
      if (first.done) return true;
      await this.#table.deleteAll(first.value);
      return (await pages.next()).done;
    });
    return finished.every(Boolean);
  }

  async #update(entry: Entry, changes: Changes, conditions: Expression[]): Promise<Entry | undefined> {
    const item = await this.#table.update<EntryItem>(keyOf(entry), changes, allOf(ITEM_EXISTS, ...conditions));
    return item && decode(entry, item);
  }
}

function leaseUnchanged(entry: Entry, token: string): Expression {
  const stored = entry.item.leases[token];
  return stored === undefined ? expr`attribute_not_exists(${leaseOf(token)})` : expr`${leaseOf(token)} = ${stored}`;
}
