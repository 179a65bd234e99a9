import pLimit from 'p-limit';
import { expr } from './expression.js';
import type { Table } from './table.js';
import { KEY_PREFIX } from './table-definition.js';

/** Gives ids the 16 digits that Google's have, well below 2^53. */
const FIRST_MESSAGE_ID = 1e15;
const IDS_PER_BLOCK = 100_000;

export class Counters {
  readonly #table: Table;
  readonly #oneAtATime = pLimit(1);
  #nextId = 0;
  #endId = 0;

  constructor(table: Table) {
    this.#table = table;
  }

  /** Returns the first of `count` consecutive message ids. A repeated write only skips a block. */
  takeMessageIds(count: number): Promise<number> {
    return this.#oneAtATime(async () => {
      if (this.#nextId + count > this.#endId) {
        const key = { pk: `${KEY_PREFIX.counter}message-ids`, sk: '-' };
        const item = await this.#table.update<{ taken: number }>(
          key,
          { add: [expr`#taken ${IDS_PER_BLOCK}`] },
          undefined,
        );
        if (!item) throw new Error('DynamoDB did not return the counter.');
        this.#endId = FIRST_MESSAGE_ID + item.taken;
        this.#nextId = this.#endId - IDS_PER_BLOCK;
      }
      this.#nextId += count;
      return this.#nextId - count;
    });
  }
}
