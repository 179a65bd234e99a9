import { failedPrecondition, notFound } from '../model/errors.js';
import { ACTIVITY_RESOLUTION_MS, isVisible, type SubscriptionRecord } from '../model/subscription.js';
import type { TopicRecord } from '../model/topic.js';
import { bestEffort, type Context } from './context.js';

export async function requireTopic({ store }: Context, name: string): Promise<TopicRecord> {
  const topic = await store.topics.get(name);
  if (!topic) throw notFound(name);
  return topic;
}

export async function requireSubscription({ store, clock }: Context, name: string): Promise<SubscriptionRecord> {
  const subscription = await store.subscriptions.get(name);
  if (!subscription || !isVisible(subscription, clock.nowMs())) throw notFound(name);
  return subscription;
}

export function checkAttached({ settings }: SubscriptionRecord): void {
  if (settings.detached) throw failedPrecondition(`The subscription is detached (resource=${settings.name}).`);
}

/** Reads a subscription for a consumer, whose activity keeps it from expiring. */
export async function openSubscription(context: Context, name: string): Promise<SubscriptionRecord> {
  const subscription = await requireSubscription(context, name);
  checkAttached(subscription);
  const nowMs = context.clock.nowMs();
  if (nowMs >= subscription.activeAtMs + ACTIVITY_RESOLUTION_MS) {
    // Any write that wins against this one records activity too.
    const recorded = context.store.subscriptions.update(subscription, { activeAtMs: nowMs });
    await bestEffort(context, 'record activity', recorded);
  }
  return subscription;
}
