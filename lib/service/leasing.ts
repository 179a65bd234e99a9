import { LRUCache } from 'lru-cache';
import type { Batch } from '../model/batch.js';
import type { Budget } from '../model/budget.js';
import { MINUTE_MS, SECOND_MS } from '../model/clock.js';
import { sum } from '../model/collections.js';
import { mapConcurrently } from '../model/concurrency.js';
import type { Delivery } from '../model/delivery.js';
import { hasStatus } from '../model/errors.js';
import { newLeaseToken } from '../model/ids.js';
import { freshCount, heldBy, isFinished, nextRedeliveryMs, redeliver } from '../model/leases.js';
import { retentionCutoffMs, type SubscriptionRecord } from '../model/subscription.js';
import type { Entry, EntryAddress } from '../store/entries.js';
import type { Base } from './context.js';

export interface LeaseRequest {
  subscription: SubscriptionRecord;
  budget: Budget;
  ackDeadlineMs: number;
  /** How many consumers, this one included, are waiting for a fair share. */
  sharedBetween?: number;
}

const INDEX_PAGE_ROWS = { min: 16, max: 100 };
/** Leases run while the reply is gathered, so gathering stops this long after it began. */
const GATHER_LIMIT_MS = SECOND_MS;
/** Stale rows are cleared as they are met, so a search that gives up has made the next one shorter. */
const SEARCH_LIMIT_MS = 5 * SECOND_MS;
const WRITES_PER_ENTRY = 4;
const CONTENTION_MEMORY_MS = 10 * SECOND_MS;

/** Finds and leases messages. The index proposes entries, and a conditional write on each decides. */
export class Leasing {
  readonly #context: Base;
  /** Backlogs on which this instance lately met another, and the batch that it last took from there. */
  readonly #contended = new LRUCache<string, { untilMs: number; lastMessageId?: number }>({ max: 10_000 });

  constructor(context: Base) {
    this.#context = context;
  }

  /** Whatever was leased is returned, even if a later call to AWS fails. */
  async lease(request: LeaseRequest): Promise<Delivery[]> {
    const deliveries: Delivery[] = [];
    try {
      await this.#search(request, deliveries);
    } catch (error) {
      if (deliveries.length === 0) throw error;
      this.#context.log.warn('A pull was cut short.', { error });
    }
    return deliveries.sort(
      (a, b) =>
        a.batch.publishTimeMs - b.batch.publishTimeMs ||
        a.batch.firstMessageId + a.index - (b.batch.firstMessageId + b.index),
    );
  }

  async #search(request: LeaseRequest, deliveries: Delivery[]): Promise<void> {
    const { store, clock } = this.#context;
    const { subscription, budget } = request;
    const startMs = clock.nowMs();
    const cutoffMs = retentionCutoffMs(subscription, startMs);
    const pageSize = Math.min(Math.max(budget.messagesLeft, INDEX_PAGE_ROWS.min), INDEX_PAGE_ROWS.max);
    // Nothing comes due before it is published, so earlier rows are out of retention.
    const period = { fromMs: cutoffMs, untilMs: startMs };
    for await (const page of store.entries.due(subscription.backlogId, period, pageSize)) {
      const expired = page.filter((batch) => batch.publishTimeMs <= cutoffMs);
      await mapConcurrently(expired, (batch) => store.entries.delete({ backlogId: subscription.backlogId, batch }));
      const candidates = page.filter((batch) => batch.publishTimeMs > cutoffMs && budget.canCarry(batch));
      if (page.length < pageSize)
        budget.shareWith(request.sharedBetween ?? 1, sum(candidates.map((b) => b.messageCount)));
      this.#spreadIfContended(subscription.backlogId, candidates);
      while (candidates.length > 0) {
        const wave = reserveWave(candidates, budget);
        await mapConcurrently(wave, async ({ batch, count }) => {
          budget.settle(batch, count, await this.#leaseFromEntry(request, batch, count, deliveries));
        });
        if (wave.length === 0 || budget.messagesLeft === 0) return;
      }
      if (clock.nowMs() - startMs > (deliveries.length > 0 ? GATHER_LIMIT_MS : SEARCH_LIMIT_MS)) return;
    }
  }

  /** A lone consumer gets the oldest first. Rivals each keep to a random entry, whose body they have cached. */
  #spreadIfContended(backlogId: string, candidates: Batch[]): void {
    const contention = this.#contended.get(backlogId);
    if (!contention || contention.untilMs < this.#context.clock.nowMs()) return;
    const ranks = new Map(
      candidates.map((b) => [b, b.firstMessageId === contention.lastMessageId ? -1 : Math.random()]),
    );
    candidates.sort((a, b) => (ranks.get(a) ?? 0) - (ranks.get(b) ?? 0));
  }

  /** Adds up to `limit` messages of one entry to `deliveries`, and says how many. */
  async #leaseFromEntry(request: LeaseRequest, batch: Batch, limit: number, deliveries: Delivery[]): Promise<number> {
    const { store, clock } = this.#context;
    const address = { backlogId: request.subscription.backlogId, batch };
    let taken = 0;
    try {
      let entry = await store.entries.get(address);
      for (let writes = 0; entry && taken < limit && writes < WRITES_PER_ENTRY; writes++) {
        if (freshCount(entry) === 0 && nextRedeliveryMs(entry.leases) > clock.nowMs()) break;
        // Read first, so that a failed read does not use up a delivery attempt.
        const contents = await store.bodies.read(batch, entry.body);
        const token = newLeaseToken();
        const written = await this.#writeLease(entry, token, limit - taken, request.ackDeadlineMs);
        this.#noteRivals(entry, written, token);
        // A failed condition may be this very write's repeat, so the token decides.
        entry = written ?? (await store.entries.get(address));
        for (const [index, lease] of entry ? heldBy(entry.leases, token) : []) {
          const content = contents[index];
          if (!content) continue;
          deliveries.push({ ...address, index, token, attempt: lease.attempt, content });
          taken += 1;
        }
      }
      if (entry) await this.#tidy(entry);
    } catch (error) {
      if (!hasStatus(error, 'DATA_LOSS')) throw error;
      await this.#setAside(request, address, error);
    }
    return taken;
  }

  #writeLease(entry: Entry, token: string, limit: number, ackDeadlineMs: number): Promise<Entry | undefined> {
    const { store, clock } = this.#context;
    const nowMs = clock.nowMs();
    const endsAtMs = nowMs + ackDeadlineMs;
    const again = redeliver(entry.leases, { token, endsAtMs, limit, nowMs });
    // Fresh messages go first, so that one that keeps failing cannot starve its neighbours.
    return freshCount(entry) > 0
      ? store.entries.leaseFresh(entry, { token, endsAtMs, count: Math.min(limit, freshCount(entry)) })
      : store.entries.swapLeases(entry, again);
  }

  #noteRivals(read: Entry, written: Entry | undefined, token: string): void {
    const lastMessageId = read.batch.firstMessageId;
    if (!written || written.cursor > read.cursor + heldBy(written.leases, token).length) {
      this.#contended.set(read.backlogId, { untilMs: this.#context.clock.nowMs() + CONTENTION_MEMORY_MS });
    } else {
      const contention = this.#contended.get(read.backlogId);
      if (contention) contention.lastMessageId = lastMessageId;
    }
  }

  /** Moves an entry back in the index, so that messages that keep failing cannot hold its head against later ones. */
  async #tidy(entry: Entry): Promise<void> {
    const { store, clock } = this.#context;
    if (isFinished(entry)) return store.entries.delete(entry);
    const dueAtMs = nextRedeliveryMs(entry.leases);
    if (freshCount(entry) === 0 && entry.dueAtMs <= clock.nowMs() && dueAtMs > entry.dueAtMs) {
      await store.entries.postpone(entry, dueAtMs);
    }
  }

  async #setAside({ subscription }: LeaseRequest, address: EntryAddress, error: Error): Promise<void> {
    const { store, clock, log } = this.#context;
    log.error('A damaged batch cannot be delivered. It is kept, and tried again each minute.', {
      subscription: subscription.settings.name,
      error,
    });
    await store.entries.setAside(address, clock.nowMs() + MINUTE_MS);
  }
}

/** Takes candidates off the front of the list for as long as the reply has room for them. */
function reserveWave(candidates: Batch[], budget: Budget): { batch: Batch; count: number }[] {
  const wave = [];
  for (const batch of candidates) {
    const count = budget.reserve(batch);
    if (count === 0) break;
    wave.push({ batch, count });
  }
  candidates.splice(0, wave.length);
  return wave;
}
