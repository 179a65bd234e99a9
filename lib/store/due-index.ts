import { allOf, expr } from './expression.js';
import type { Key, Table } from './table.js';
import { TABLE } from './table-definition.js';

/** Only a proposal: the index lags, so the item may have changed or gone. */
export interface DueRow extends Key {
  dueAtMs: number;
}

/** Yields pages of a shard's rows that came due in the period, both ends included, longest due first. */
export function dueRows(
  table: Table,
  shard: string,
  period: { fromMs: number; untilMs: number },
  pageSize: number,
  after?: DueRow,
): AsyncGenerator<DueRow[]> {
  const fromMs = Math.min(period.fromMs, period.untilMs);
  const where = allOf(expr`#dueShard = ${shard}`, expr`#dueAtMs BETWEEN ${fromMs} AND ${period.untilMs}`);
  return table.query<DueRow>({ index: TABLE.dueIndex.name, where, pageSize, after });
}
