import { DAY_MS } from '../model/clock.js';
import { mapConcurrently } from '../model/concurrency.js';
import type { Log } from '../model/log.js';
import { addressOf, damagedKey, dueShardOf, isLaneKey } from './backlog-items.js';
import type { Backlog } from './backlogs.js';
import { isCount, passOver } from './damage.js';
import { decodeEntry, type EntryItem } from './entries.js';
import { expr, ITEM_EXISTS } from './expression.js';
import type { Table } from './table.js';

/** Far longer than any lease and backoff. */
const LONGEST_WAIT_MS = DAY_MS;

/** Finds the damage that no pull would meet, because the index does not lead there. */
export class Auditor {
  readonly #table: Table;
  readonly #log: Log;

  constructor(table: Table, log: Log) {
    this.#table = table;
    this.#log = log;
  }

  async audit(backlog: Backlog, items: readonly EntryItem[], nowMs: number): Promise<void> {
    await mapConcurrently(items, (item) => this.#check(backlog, item, nowMs).catch(passOver(this.#log)));
  }

  async #check({ id, kind }: Backlog, item: EntryItem, nowMs: number): Promise<void> {
    const isLane = isLaneKey(id, item);
    if (!isLane) {
      const address = addressOf(id, item);
      if (!address) throw damagedKey(item);
      if (!decodeEntry(address, item).body || address.place || kind !== 'pulled') return;
    }
    if (item.dueShard === dueShardOf(id) && isCount(item.dueAtMs, 0, nowMs + LONGEST_WAIT_MS)) return;
    this.#log.error('A damaged item had left the index. It is put back.', { pk: item.pk, sk: item.sk });
    // Being due too soon is harmless. An entry that has become a tombstone meanwhile stays out.
    const set = [expr`#dueShard = ${dueShardOf(id)}`, expr`#dueAtMs = ${nowMs}`];
    await this.#table.update(item, { set }, isLane ? ITEM_EXISTS : expr`attribute_exists(#body)`);
  }
}
