import { range } from '../model/collections.js';
import { newUid } from '../model/ids.js';
import type { OpenBatch, QueuedBatch } from '../model/lanes.js';
import { dueShardOf, entriesOfLane, entryKey, laneKey, parseEntryKey } from './backlog-items.js';
import { type BodyRef, dataExpirySec } from './bodies.js';
import { damaged } from './damage.js';
import { allOf, expr } from './expression.js';
import { formatLeaseMap, parseIndexes, parseLeaseMap } from './lease-codec.js';
import type { Key, Table } from './table.js';

export interface LaneAddress {
  backlogId: string;
  lane: string;
}

/** Stands in the due index for all the entries of one ordering key, and holds their leases. */
export interface Lane extends LaneAddress {
  open: OpenBatch[];
  dueAtMs: number;
  item: LaneItem;
}

export interface LaneEntry extends QueuedBatch {
  body: BodyRef;
}

interface LaneItem extends Key {
  /** Publishers raise it after they add entries. */
  version: number;
  /** Consumers replace it with every write. */
  revision: string;
  /** By the entry's sort key, less the lane's. */
  open?: Record<string, { count: number; leases: Record<string, string> }>;
  dueAtMs: number;
}

function decode({ backlogId, lane }: LaneAddress, item: LaneItem): Lane {
  try {
    const open = Object.entries(item.open ?? {}).map(([suffix, { count, leases }]) => {
      const { batch, place } = parseEntryKey(item.sk + suffix) ?? {};
      if (!batch || !place) throw new Error('Malformed entry key.');
      return { batch, place, memberCount: count, leases: parseLeaseMap(leases) };
    });
    return { backlogId, lane, open, dueAtMs: item.dueAtMs, item };
  } catch (cause) {
    throw damaged(`The state of the ordering key with the hash ${lane}`, cause);
  }
}

const keyOf = ({ backlogId, lane }: LaneAddress) => laneKey(backlogId, lane);
const untouched = ({ item }: Lane) => expr`#revision = ${item.revision}`;

export class LaneStore {
  readonly #table: Table;

  constructor(table: Table) {
    this.#table = table;
  }

  /** Follows the writing of entries. A lane that exists is already due no later than its key is free. */
  async announce(address: LaneAddress, nowMs: number): Promise<void> {
    const set = [
      expr`#revision = if_not_exists(#revision, ${newUid()})`,
      expr`#dueShard = if_not_exists(#dueShard, ${dueShardOf(address.backlogId)})`,
      expr`#dueAtMs = if_not_exists(#dueAtMs, ${nowMs})`,
      expr`#expiresAtSec = ${dataExpirySec(nowMs)}`,
    ];
    await this.#table.update(keyOf(address), { set, add: [expr`#version ${1}`] }, undefined);
  }

  async get(address: LaneAddress): Promise<Lane | undefined> {
    const item = await this.#table.get<LaneItem>(keyOf(address));
    return item && decode(address, item);
  }

  /** The key's first entries, and whether they are all. Read them after the lane, which vouches for what they omit. */
  async firstEntries(lane: Lane, limit: number): Promise<{ entries: LaneEntry[]; isAll: boolean }> {
    const items: (Key & { body: BodyRef; members?: string })[] = [];
    for await (const page of this.#table.query<(typeof items)[number]>({
      where: entriesOfLane(lane.item),
      pageSize: limit,
    })) {
      items.push(...page);
      if (items.length >= limit) break;
    }
    const entries = items.map(({ sk, body, members }) => {
      try {
        const { batch, place } = parseEntryKey(sk) ?? {};
        if (!batch || !place) throw new Error('Malformed entry key.');
        return {
          batch,
          place,
          body,
          members: members === undefined ? range(batch.messageCount) : parseIndexes(members),
        };
      } catch (cause) {
        throw damaged(`The entry ${sk}`, cause);
      }
    });
    return { entries, isAll: items.length < limit };
  }

  /** Replaces the leases unless another consumer has. Returns the lane as written. A repeat changes nothing. */
  async swap(lane: Lane, open: readonly OpenBatch[], dueAtMs: number): Promise<Lane | undefined> {
    const revision = newUid();
    const stored = open.map(({ batch, place, memberCount, leases }) => [
      entryKey({ backlogId: lane.backlogId, batch, place }).sk.slice(lane.item.sk.length),
      { count: memberCount, leases: formatLeaseMap(leases) },
    ]);
    const item = await this.#table.update<LaneItem>(
      lane.item,
      {
        set: [expr`#open = ${Object.fromEntries(stored)}`, expr`#revision = ${revision}`, expr`#dueAtMs = ${dueAtMs}`],
      },
      expr`#revision IN (${lane.item.revision}, ${revision})`,
    );
    return item && decode(lane, item);
  }

  async postpone(lane: Lane, dueAtMs: number): Promise<void> {
    await this.#table.update(lane.item, { set: [expr`#dueAtMs = ${dueAtMs}`] }, untouched(lane));
  }

  /** For a lane that was read before a query found no entries. If a publisher has been since, it stays. */
  deleteIfIdle(lane: Lane): Promise<boolean> {
    return this.#table.delete(lane.item, allOf(untouched(lane), expr`#version = ${lane.item.version}`));
  }
}
