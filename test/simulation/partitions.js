// DynamoDB's limits for one partition. Each partition key is taken to have a partition to itself, as DynamoDB
// arranges for keys that stay hot, and never a second. A full index partition refuses the table's writes that would reach it.
import { itemBytes, readUnitsFor, writeUnitsFor } from '../support/meter.js';

export const PARTITION_UNITS_PER_SECOND = { write: 1000, read: 3000 };
/** What a new on-demand table takes in all. */
export const NEW_TABLE_UNITS_PER_SECOND = { write: 4000, read: 12_000 };
const WHOLE_TABLE = 'whole table';

export class Partitions {
  /** For each second, the units that the table and its index took, and the calls that were refused. */
  seconds = [];
  /** Without it, the table is taken to be warm enough for any load. */
  tableUnitsPerSecond;
  partitionUnitsPerSecond = PARTITION_UNITS_PER_SECOND;
  #balances = new Map();
  #scheduler;

  constructor(scheduler) {
    this.#scheduler = scheduler;
  }

  get #thisSecond() {
    const second = Math.floor(this.#scheduler.elapsedMs / 1000);
    this.seconds[second] ??= { tableWrites: 0, indexWrites: 0, tableReads: 0, indexReads: 0, throttled: 0 };
    return this.seconds[second];
  }

  /** A partition saves up a tenth of a second's units, and one call may overdraw it. */
  #balanceOf(kind, partition) {
    const { elapsedMs } = this.#scheduler;
    const perSecond = (partition === WHOLE_TABLE ? this.tableUnitsPerSecond : this.partitionUnitsPerSecond)[kind];
    const most = perSecond / 10;
    const balance = this.#balances.get(`${kind} ${partition}`) ?? { units: most, atMs: elapsedMs };
    this.#balances.set(`${kind} ${partition}`, balance);
    balance.units = Math.min(most, balance.units + ((elapsedMs - balance.atMs) / 1000) * perSecond);
    balance.atMs = elapsedMs;
    return balance;
  }

  #admits(kind, partitions) {
    const limits = this.tableUnitsPerSecond ? [...partitions, WHOLE_TABLE] : partitions;
    const hasRoom = limits.every((partition) => this.#balanceOf(kind, partition).units > 0);
    if (!hasRoom) this.#thisSecond.throttled += 1;
    return hasRoom;
  }

  admitsRead = (partition, isIndex) => this.#admits('read', [`${isIndex ? 'index' : 'table'} ${partition}`]);

  /** `item` is the one that is there, or else the one to be put. */
  admitsWrite = ({ pk }, item) =>
    this.#admits('write', [`table ${pk.S}`, ...(item?.dueShard ? [`index ${item.dueShard.S}`] : [])]);

  chargeRead(partition, items, { IndexName, ConsistentRead }) {
    const place = IndexName ? 'index' : 'table';
    const units = readUnitsFor(
      items.reduce((bytes, item) => bytes + itemBytes(item), 0),
      ConsistentRead,
    );
    this.#balanceOf('read', `${place} ${partition}`).units -= units;
    if (this.tableUnitsPerSecond && !IndexName) this.#balanceOf('read', WHOLE_TABLE).units -= units;
    this.#thisSecond[`${place}Reads`] += units;
  }

  chargeWrite({ pk }, before, after) {
    const { item, index } = writeUnitsFor(before, after);
    this.#balanceOf('write', `table ${pk.S}`).units -= item;
    if (this.tableUnitsPerSecond) this.#balanceOf('write', WHOLE_TABLE).units -= item;
    if (index > 0) this.#balanceOf('write', `index ${(after?.dueShard ?? before.dueShard).S}`).units -= index;
    this.#thisSecond.tableWrites += item;
    this.#thisSecond.indexWrites += index;
  }
}
