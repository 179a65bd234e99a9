import { INITIAL_PACE, type Pace } from '../model/push-pace.js';
import type { Candidate } from './backlog-items.js';
import { dueRows } from './due-index.js';
import { allOf, expr, ITEM_EXISTS } from './expression.js';
import type { Key, Table } from './table.js';
import { KEY_PREFIX } from './table-definition.js';

/** Names a push subscription's state. */
export interface PushAddress {
  subscription: string;
  backlogId: string;
}

export interface PushWakeUp extends PushAddress {
  /** What was just published, which the index may not show yet. */
  hints?: Candidate[];
  /** Sent by a worker as it stops, for what was published while publishers could see that it was running. */
  isFollowUp?: boolean;
}

export interface LastPushFailure {
  atMs: number;
  status?: number;
  error?: string;
}

export interface PushState {
  /** One worker at a time pushes for a subscription. This is the end of its lease on that job. */
  runningUntilMs: number;
  pace: Pace;
  lastFailure?: LastPushFailure;
}

const PUSH_SHARD = 'push';

const keyOf = ({ subscription, backlogId }: PushAddress): Key => ({
  pk: `${KEY_PREFIX.push}${backlogId}`,
  sk: subscription,
});

/** Each has a standing row in the due index, which is how the sweep finds the push subscriptions. */
export class PushStateStore {
  readonly #table: Table;

  constructor(table: Table) {
    this.#table = table;
  }

  get(address: PushAddress): Promise<PushState | undefined> {
    return this.#table.get<PushState>(keyOf(address));
  }

  async *list(): AsyncGenerator<PushAddress[]> {
    for await (const rows of dueRows(this.#table, PUSH_SHARD, { fromMs: 0, untilMs: 0 }, 200)) {
      yield rows.map(({ pk, sk }) => ({ subscription: sk, backlogId: pk.slice(KEY_PREFIX.push.length) }));
    }
  }

  /** Creates the state if need be. A new endpoint starts afresh, without the old one's pause. */
  async ensure(address: PushAddress, { isNewEndpoint }: { isNewEndpoint: boolean }): Promise<void> {
    const set = [
      isNewEndpoint ? expr`#pace = ${INITIAL_PACE}` : expr`#pace = if_not_exists(#pace, ${INITIAL_PACE})`,
      expr`#runningUntilMs = if_not_exists(#runningUntilMs, ${0})`,
      expr`#dueShard = ${PUSH_SHARD}`,
      expr`#dueAtMs = ${0}`,
    ];
    await this.#table.update(keyOf(address), { set }, undefined);
  }

  /** Takes the job unless a worker has it or the subscription is paused. */
  claim(address: PushAddress, worker: string, nowMs: number, untilMs: number): Promise<PushState | undefined> {
    const isFree = expr`#runningUntilMs <= ${nowMs} AND #pace.#pausedUntilMs <= ${nowMs}`;
    return this.#table.update<PushState>(
      keyOf(address),
      { set: [expr`#worker = ${worker}`, expr`#runningUntilMs = ${untilMs}`] },
      expr`(${isFree}) OR #worker = ${worker}`,
    );
  }

  /** Renews the worker's lease, or with `runningUntilMs` in the past ends it. Says whether the job is still its own. */
  async save(address: PushAddress, worker: string, { runningUntilMs, pace, lastFailure }: PushState): Promise<boolean> {
    const set = [expr`#runningUntilMs = ${runningUntilMs}`, expr`#pace = ${pace}`];
    if (lastFailure) set.push(expr`#lastFailure = ${lastFailure}`);
    return (
      (await this.#table.update(keyOf(address), { set }, allOf(ITEM_EXISTS, expr`#worker = ${worker}`))) !== undefined
    );
  }

  async recordFailure(address: PushAddress, failure: LastPushFailure): Promise<void> {
    await this.#table.update(keyOf(address), { set: [expr`#lastFailure = ${failure}`] }, ITEM_EXISTS);
  }

  async delete(address: PushAddress): Promise<void> {
    await this.#table.delete(keyOf(address));
  }
}
