// Stores one table item for each backlog. A backlog is the stored messages of its owner: a subscription, a snapshot or
// a topic with retention. This item does not hold the messages. It tells publishers what to add to the backlog, and
// records the background work on it: when its maintenance next runs, and how far any copying into it has got.
// A backlog that is kept only for seeks is an archive: a snapshot's, a topic's, or a subscription's retained messages.

import { LRUCache } from 'lru-cache';
import {
  absent,
  add,
  allOf,
  anyOf,
  atMost,
  below,
  drop,
  equal,
  ITEM_EXISTS,
  ITEM_IS_NEW,
  remove,
  set,
  setIfAbsent,
} from '../drivers/operations.js';
import { type DueRow, type Key, queryPages, type Table } from '../drivers/table.js';
import type { TopicRecord } from '../model/resources/topic.js';
import type { BacklogCursor, Scan } from './backlog-items.js';
import { dueRows } from './due-index.js';
import { FORMAT_VERSION, KEY_PREFIX } from './table-definition.js';

export interface BacklogAddress {
  /** A uid is a random id that, unlike a name, is never used again. */
  topicUid: string;
  /** The name of the resource that the backlog belongs to. */
  owner: string;
  id: string;
}

/** A backfill fills a new backlog with copies from others. This is one of those others, and what to read of it. */
export interface BackfillSource extends BacklogAddress, Scan {
  /** Whether every message in the source is known to pass the target's filter, so that no body need be read. */
  isFiltered: boolean;
  /**
   * Set on a subscription's own backlog, if the archives among the earlier sources retain what is published from this
   * time on. Where they lack such a batch, its publish has yet to reach them, so its acked messages are copied from here.
   */
  retainedFromMs?: number | undefined;
  /**
   * Set if another backfill already keeps this source from being erased, so that this one need not. If C fills from B
   * while B is still filling from A, then C's sources are A, which is inherited, and B.
   */
  isInherited?: boolean | undefined;
}

export interface Backfill {
  sources: BackfillSource[];
  finishedSources: number;
  /** How far the first unfinished source has been read. */
  cursor?: BacklogCursor | undefined;
  /** The id of an archive that gets the same copies. */
  alsoInto?: string | undefined;
  /** The publish time of the oldest batch that has been copied so far. */
  oldestMs?: number | undefined;
}

/** A set of entries, one for each batch of messages. While it is attached to a topic, every publish adds to it. */
export interface Backlog extends BacklogAddress {
  topicName: string;
  /** A `pulled` backlog's messages are delivered to consumers. An archive's are only read by backfills. */
  kind: 'pulled' | 'archive';
  filter: string;
  /** Whether messages with an ordering key wait in a queue for that key, called a lane. */
  ordered: boolean;
  /** Whether a publish should wake a push worker. */
  pushes?: boolean;
  /** The revision of the owner's record that `pushes` was taken from. */
  ownerRevision?: number;
  /**
   * The table's due index lists items by when they next need work. This is how many partitions of it, or shards, the
   * backlog's entries are spread over. Unset means one.
   */
  indexShards?: number | undefined;
  /**
   * A scheduled message can be added only once the owner is upgraded to the current storage format. This is the format
   * that the owner is known to have reached, so that publishers need not upgrade it again.
   */
  format?: number;
  /** The backfill in progress. It is removed once everything has been copied. */
  fill?: Backfill;
  /** The worker that has the sole right to backfill, and until when. */
  filler?: string;
  fillingUntilMs?: number;
  /**
   * Set on an archive that is backfilled from a subscription. During the backfill, that subscription copies each
   * message here before acking it. This names the subscription, so that the copying can be turned off afterwards.
   */
  copiedFrom?: { subscription: string; backlogId: string };
  /** The sort keys of backlogs that are backfilled from this one. It is not trimmed or erased until they are done. */
  pins?: Set<string>;
  /** When maintenance found that its owner no longer uses it. */
  retiredAtMs?: number;
  /** Set once publishers have been told to stop adding to a retired backlog, by raising the topic's revision. */
  isOffTopic?: true;
  /** Why the dead-letter topic last would not take one of its messages. */
  lastDeadLetterRefusal?: { atMs: number; reason: string };
  /** When its next maintenance run is due. */
  dueAtMs: number;
}

/** What it takes to add entries to a backlog. */
export type BacklogTarget = Pick<Backlog, 'id' | 'kind' | 'ordered' | 'indexShards'>;

/** The partition of the due index that lists all backlogs by when their maintenance is due. */
const MAINTENANCE_SHARD = 'maintenance';
const CACHED_BACKLOGS = 50_000;
const DUE_RUNS_PER_PAGE = 100;
const OWNERS_PER_PAGE = 500;

const partitionOf = (topicUid: string) => `${KEY_PREFIX.backlog}${topicUid}`;

// The sort key is like `projects/p/subscriptions/s <id>`. A space sorts before every character that a name can hold, so
// backlogs list in the order of their owners' names.
const keyOf = ({ topicUid, owner, id }: BacklogAddress): Key => ({ pk: partitionOf(topicUid), sk: `${owner} ${id}` });

function parseSortKey(sk: string): { owner: string; id: string } {
  const space = sk.lastIndexOf(' ');
  return { owner: sk.slice(0, space), id: sk.slice(space + 1) };
}

const runOf = (backlog: Backlog): DueRow => ({ ...keyOf(backlog), dueAtMs: backlog.dueAtMs });

export class BacklogStore {
  readonly #table: Table;
  readonly #byTopic = new LRUCache<string, { revision: number; backlogs: Backlog[] }>({
    maxSize: CACHED_BACKLOGS,
    sizeCalculation: ({ backlogs }) => backlogs.length + 1,
  });

  constructor(table: Table) {
    this.#table = table;
  }

  /** Publishers see the backlog only once the topic's revision has been raised, as `attachedAt` explains. */
  async add(backlog: Backlog): Promise<void> {
    await this.#table.put({ ...backlog, ...keyOf(backlog), dueShard: MAINTENANCE_SHARD }, ITEM_IS_NEW);
  }

  /** Yields pages of a topic's backlogs, retired ones too, in order of owner. */
  list(topicUid: string, afterOwner?: string, pageSize?: number): AsyncGenerator<Backlog[]> {
    // `!` is the character after a space, so this skips all of that owner's backlogs.
    const sk = afterOwner === undefined ? undefined : { is: '>' as const, value: `${afterOwner}!` };
    return queryPages<Backlog>(this.#table, { pk: partitionOf(topicUid), sk, pageSize });
  }

  async attachedNow(topicUid: string): Promise<Backlog[]> {
    const backlogs: Backlog[] = [];
    for await (const page of this.list(topicUid)) backlogs.push(...page);
    return backlogs.filter((backlog) => backlog.retiredAtMs === undefined);
  }

  /**
   * Includes every backlog that was attached when the topic record was read. The list is cached until the topic's
   * revision, a counter that rises with each write to its record, is higher.
   */
  async attachedAt({ uid, revision }: TopicRecord): Promise<Backlog[]> {
    const cached = this.#byTopic.get(uid);
    if (cached && cached.revision >= revision) return cached.backlogs;
    const backlogs = await this.attachedNow(uid);
    this.#byTopic.set(uid, { revision, backlogs });
    return backlogs;
  }

  dueForMaintenance(nowMs: number): AsyncGenerator<DueRow[]> {
    return dueRows(this.#table, MAINTENANCE_SHARD, { fromMs: 0, untilMs: nowMs }, DUE_RUNS_PER_PAGE);
  }

  /** Yields pages of the names of all backlogs' owners. It reads the due index, which saves scanning the table. */
  async *owners(): AsyncGenerator<string[]> {
    const allTime = { fromMs: 0, untilMs: Number.MAX_SAFE_INTEGER };
    for await (const rows of dueRows(this.#table, MAINTENANCE_SHARD, allTime, OWNERS_PER_PAGE)) {
      yield rows.map(({ sk }) => parseSortKey(sk).owner);
    }
  }

  /** Books the next maintenance run. Wake-ups for an earlier booking no longer match `dueAtMs`, and so do nothing. */
  async scheduleRun(address: BacklogAddress, dueAtMs: number): Promise<DueRow | undefined> {
    const backlog = await this.#table.update<Backlog>(keyOf(address), [set('dueAtMs', dueAtMs)], ITEM_EXISTS);
    return backlog && runOf(backlog);
  }

  /** Moves a booking unless it has changed. Of several workers woken for one maintenance run, only one succeeds. */
  async moveRun(run: DueRow, dueAtMs: number): Promise<{ backlog: Backlog; run: DueRow } | undefined> {
    const backlog = await this.#table.update<Backlog>(run, [set('dueAtMs', dueAtMs)], equal('dueAtMs', run.dueAtMs));
    return backlog && { backlog, run: runOf(backlog) };
  }

  /** Conditional on the owner's revision, so that a slow writer cannot overwrite a newer push setting with an older. */
  async setPushes(address: BacklogAddress, pushes: boolean, ownerRevision: number): Promise<void> {
    const isNoOlder = anyOf(absent('ownerRevision'), atMost('ownerRevision', ownerRevision));
    const changes = [set('pushes', pushes), set('ownerRevision', ownerRevision)];
    await this.#table.update(keyOf(address), changes, allOf(ITEM_EXISTS, isNoOlder));
  }

  async raiseIndexShards(address: BacklogAddress, count: number): Promise<void> {
    const hasFewer = anyOf(absent('indexShards'), below('indexShards', count));
    await this.#table.update(keyOf(address), [set('indexShards', count)], allOf(ITEM_EXISTS, hasFewer));
  }

  async markUpgraded(address: BacklogAddress): Promise<void> {
    await this.#table.update(keyOf(address), [set('format', FORMAT_VERSION)], ITEM_EXISTS);
  }

  async recordRefusal(address: BacklogAddress, refusal: { atMs: number; reason: string }): Promise<void> {
    await this.#table.update(keyOf(address), [set('lastDeadLetterRefusal', refusal)], ITEM_EXISTS);
  }

  async markOffTopic(address: BacklogAddress): Promise<void> {
    await this.#table.update(keyOf(address), [set('isOffTopic', true)], ITEM_EXISTS);
  }

  get(address: BacklogAddress): Promise<Backlog | undefined> {
    return this.#table.get<Backlog>(keyOf(address));
  }

  /**
   * Gives the worker the sole right to backfill until `untilMs`, or returns undefined if another has it. With two
   * workers, the slower one's copy could land after delivery began, and bring back an acked message.
   */
  acquireBackfill(
    address: BacklogAddress,
    worker: string,
    nowMs: number,
    untilMs: number,
  ): Promise<Backlog | undefined> {
    const isFree = anyOf(absent('fillingUntilMs'), atMost('fillingUntilMs', nowMs), equal('filler', worker));
    const changes = [set('filler', worker), set('fillingUntilMs', untilMs)];
    return this.#table.update<Backlog>(keyOf(address), changes, allOf(ITEM_EXISTS, isFree));
  }

  async releaseBackfill(address: BacklogAddress, worker: string): Promise<void> {
    await this.#table.update(keyOf(address), [remove('filler'), remove('fillingUntilMs')], equal('filler', worker));
  }

  /**
   * Saves a backfill's progress, or ends it if `backfill` is undefined. Returns false if it has already ended, or has
   * got to a later source.
   */
  async saveBackfill(address: BacklogAddress, backfill: Backfill | undefined): Promise<boolean> {
    const changes = [backfill ? set('fill', backfill) : remove('fill')];
    // Ending is allowed from any source. The condition also fails if `fill` is gone, since it then has no such field.
    const isNoFurther = atMost(['fill', 'finishedSources'], backfill?.finishedSources ?? Number.MAX_SAFE_INTEGER);
    return (await this.#table.update(keyOf(address), changes, isNoFurther)) !== undefined;
  }

  /**
   * Keeps the source from being erased until the target's backfill ends. Returns the source, unless it is already
   * retired or gone.
   */
  pin(source: BacklogAddress, target: BacklogAddress): Promise<Backlog | undefined> {
    const isInUse = allOf(ITEM_EXISTS, absent('retiredAtMs'));
    return this.#table.update<Backlog>(keyOf(source), [add('pins', new Set([keyOf(target).sk]))], isInUse);
  }

  async unpin(source: BacklogAddress, target: BacklogAddress): Promise<void> {
    await this.#table.update(keyOf(source), [drop('pins', new Set([keyOf(target).sk]))], ITEM_EXISTS);
  }

  /** Returns the backlogs that have pinned this one. */
  pinsOf({ topicUid, pins = new Set() }: Backlog): BacklogAddress[] {
    return [...pins].map((sk) => ({ topicUid, ...parseSortKey(sk) }));
  }

  /** Marks the backlog as one that its owner no longer uses. */
  retire(address: BacklogAddress, nowMs: number): Promise<Backlog | undefined> {
    return this.#table.update<Backlog>(keyOf(address), [setIfAbsent('retiredAtMs', nowMs)], ITEM_EXISTS);
  }

  async delete(address: BacklogAddress): Promise<void> {
    await this.#table.delete(keyOf(address));
  }
}
