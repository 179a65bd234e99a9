// Records when a subscription was last pulled, acked and dead-lettered from, and when it last lost messages to expiry,
// for its health. The facts are in its record, which each call has read anyway, so that all instances together write
// each at most once in a while.
import type { SubscriptionRecord } from '../../model/resources/subscription.js';
import { MINUTE_MS, SECOND_MS } from '../../util/clock.js';
import { bestEffort, type Dependencies } from './service.js';

/** On embedded data a write is free. */
export const consumptionResolutionMs = ({ store }: Dependencies): number => (store.soleWriter ? 2 : 30) * SECOND_MS;

const isDue = (deps: Dependencies, { createdAtMs = 0 }: SubscriptionRecord, lastMs = createdAtMs) =>
  deps.clock.nowMs() >= lastMs + consumptionResolutionMs(deps);

/** For a pull that got messages. An empty one says nothing about a backlog, and so costs nothing. */
export async function recordPull(deps: Dependencies, subscription: SubscriptionRecord): Promise<void> {
  const { lastPull, settings } = subscription;
  if (!isDue(deps, subscription, lastPull?.atMs)) return;
  const atMs = deps.clock.nowMs();
  const isSameRun = lastPull && atMs - lastPull.atMs < settings.ackDeadlineSeconds * SECOND_MS + 2 * MINUTE_MS;
  const pull = { atMs, sinceMs: isSameRun ? lastPull.sinceMs : atMs };
  await bestEffort(deps, 'record a pull', deps.store.subscriptions.note(subscription, 'lastPull', pull));
}

export async function recordAck(deps: Dependencies, subscription: SubscriptionRecord): Promise<void> {
  if (!isDue(deps, subscription, subscription.lastAckAtMs)) return;
  await bestEffort(
    deps,
    'record an ack',
    deps.store.subscriptions.note(subscription, 'lastAckAtMs', deps.clock.nowMs()),
  );
}

export async function recordDeadLetter(deps: Dependencies, subscription: SubscriptionRecord): Promise<void> {
  if (!isDue(deps, subscription, subscription.lastDeadLetterAtMs ?? 0)) return;
  const write = deps.store.subscriptions.note(subscription, 'lastDeadLetterAtMs', deps.clock.nowMs());
  await bestEffort(deps, 'record a dead letter', write);
}

export async function recordExpiry(deps: Dependencies, subscription: SubscriptionRecord): Promise<void> {
  if (!isDue(deps, subscription, subscription.lastExpiryAtMs ?? 0)) return;
  const write = deps.store.subscriptions.note(subscription, 'lastExpiryAtMs', deps.clock.nowMs());
  await bestEffort(deps, 'record an expiry', write);
}
