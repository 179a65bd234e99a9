import { DAY_MS } from '../model/clock.js';
import { mapConcurrently } from '../model/concurrency.js';
import { parseEntryKey } from './backlog-items.js';
import { bodyPartition } from './bodies.js';
import type { Copies } from './copies.js';
import { isCount } from './damage.js';
import { expr } from './expression.js';
import type { Key, Table } from './table.js';
import { KEY_PREFIX } from './table-definition.js';

/** As on DynamoDB, an expiry older than this is taken for a mistake. */
const OLDEST_EXPIRY_SEC = (5 * 365 * DAY_MS) / 1000;

/**
 * Frees space on an embedded table, which has no TTL. Scans and deletes cost nothing there, so it also removes the
 * bodies that no entry can open any more, which on AWS wait for their TTL.
 */
export class Reclaimer {
  readonly #table: Table;
  readonly #copies: Copies;
  #unreferencedLastTime = new Set<string>();

  constructor(table: Table, copies: Copies) {
    this.#copies = copies;
    this.#table = table;
  }

  async reclaim(nowMs: number, signal?: AbortSignal): Promise<void> {
    const nowSec = Math.floor(nowMs / 1000);
    const copiesBefore = this.#copies.count;
    const bodyParts: Key[] = [];
    const referenced = new Set<string>();
    for await (const page of this.#table.scan<Key & { expiresAtSec?: number; body?: unknown }>(
      expr`#pk, #sk, #expiresAtSec, #body`,
    )) {
      if (signal?.aborted) return;
      for (const item of page) {
        const batch = item.pk.startsWith(KEY_PREFIX.entry) && parseEntryKey(item.sk)?.batch;
        if (batch && item.body) referenced.add(bodyPartition(batch));
        else if (item.pk.startsWith(KEY_PREFIX.body)) bodyParts.push(item);
      }
      const expired = page.filter((item) => isCount(item.expiresAtSec, nowSec - OLDEST_EXPIRY_SEC, nowSec));
      await mapConcurrently(expired, (item) => this.#table.delete(item, expr`#expiresAtSec <= ${nowSec}`));
    }
    if (this.#copies.count !== copiesBefore) return;
    // A publish writes the body before its entries, so one sighting without them proves nothing.
    const unreferenced = bodyParts.filter((part) => !referenced.has(part.pk));
    await this.#table.deleteAll(unreferenced.filter((part) => this.#unreferencedLastTime.has(part.pk)));
    this.#unreferencedLastTime = new Set(unreferenced.map((part) => part.pk));
  }
}
