import { failedPrecondition, notFound } from '../model/errors.js';
import { isPush } from '../model/push-config.js';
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

/** Keeps the subscription from expiring. Any write that wins against this one records activity too. */
export async function recordActivity(context: Context, subscription: SubscriptionRecord): Promise<void> {
  const nowMs = context.clock.nowMs();
  if (nowMs < subscription.activeAtMs + ACTIVITY_RESOLUTION_MS) return;
  await bestEffort(context, 'record activity', context.store.subscriptions.update(subscription, { activeAtMs: nowMs }));
}

/** Reads a subscription for a consumer that pulls. */
export async function openSubscription(context: Context, name: string): Promise<SubscriptionRecord> {
  const subscription = await requireSubscription(context, name);
  checkAttached(subscription);
  if (isPush(subscription.settings)) {
    throw failedPrecondition('This method is not supported for this subscription type. It is a push subscription.');
  }
  await recordActivity(context, subscription);
  return subscription;
}
