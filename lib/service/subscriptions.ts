import { create, toJsonString } from '@bufbuild/protobuf';
import { mapConcurrently, TRY_AGAIN, untilSettled } from '../model/concurrency.js';
import { deliveryRules, mayHasten } from '../model/delivery-rules.js';
import { alreadyExists, invalidArgument } from '../model/errors.js';
import {
  type DeleteSubscriptionRequest,
  type DetachSubscriptionRequest,
  type GetSubscriptionRequest,
  type ListSubscriptionsRequest,
  type ModifyPushConfigRequest,
  PushConfigSchema,
  type Subscription,
  Subscription_State,
  SubscriptionSchema,
  type UpdateSubscriptionRequest,
} from '../model/gen/google/pubsub/v1/pubsub_pb.js';
import { newUid } from '../model/ids.js';
import { DELETED_TOPIC, parseProject } from '../model/names.js';
import { takePage } from '../model/paging.js';
import { isPush } from '../model/push-config.js';
import { maskedUpdate } from '../model/settings.js';
import {
  isDefunct,
  isVisible,
  retentionCutoffMs,
  SUBSCRIPTION_FIELDS,
  type SubscriptionRecord,
  subscriptionSettings,
} from '../model/subscription.js';
import type { TopicRecord } from '../model/topic.js';
import { backlogOf, changeOwner, firstVisitMs } from './backlogs.js';
import { bestEffort, type Context } from './context.js';
import { checkAttached, requireSubscription, requireTopic } from './lookups.js';
import { pushAddressOf, syncPush } from './push-wake-ups.js';

/** The subscription as the API shows it, given whatever now has its topic's name. */
function present({ settings, topicUid }: SubscriptionRecord, topic: TopicRecord | undefined): Subscription {
  return {
    ...settings,
    topic: topic?.uid === topicUid ? settings.topic : DELETED_TOPIC,
    pushConfig: settings.pushConfig ?? create(PushConfigSchema),
    state: Subscription_State.ACTIVE,
  };
}

async function show({ store }: Context, subscription: SubscriptionRecord): Promise<Subscription> {
  return present(subscription, await store.topics.get(subscription.settings.topic));
}

async function checkDeadLetterTopic(context: Context, settings: Subscription, before?: Subscription): Promise<void> {
  const name = settings.deadLetterPolicy?.deadLetterTopic;
  if (name !== undefined && name !== before?.deadLetterPolicy?.deadLetterTopic) await requireTopic(context, name);
}

/** Attaches the backlog, and only then shows the subscription. Anyone may repeat this for a creator that died. */
async function finishCreating({ store, clock }: Context, subscription: SubscriptionRecord): Promise<void> {
  const { topic: topicName, filter, enableMessageOrdering: ordered } = subscription.settings;
  const pushes = isPush(subscription.settings);
  await store.backlogs.add({
    ...backlogOf(subscription),
    topicName,
    filter,
    ordered,
    pushes,
    dueAtMs: firstVisitMs(clock.nowMs()),
  });
  if (pushes) await store.pushStates.ensure(pushAddressOf(subscription), { isNewEndpoint: false });
  if (await store.topics.raiseRevision(topicName, subscription.topicUid)) {
    await store.subscriptions.update(subscription, { creatingSinceMs: undefined });
  } else {
    await store.subscriptions.deleteIfUnchanged(subscription);
  }
}

export async function createSubscription(context: Context, request: Subscription): Promise<Subscription> {
  const { store, clock } = context;
  const settings = subscriptionSettings(request, context);
  if (settings.detached) throw invalidArgument('A subscription cannot be created detached. Leave `detached` unset.');
  await checkDeadLetterTopic(context, settings);
  const ownUids = new Set<string>();
  return untilSettled(clock, async () => {
    const topic = await requireTopic(context, settings.topic);
    const nowMs = clock.nowMs();
    const uid = newUid();
    ownUids.add(uid);
    let stored = await store.subscriptions.insert({
      uid,
      revision: 0,
      settings,
      topicUid: topic.uid,
      backlogId: newUid(),
      creatingSinceMs: nowMs,
      activeAtMs: nowMs,
      expiredUntilMs: 0,
    });
    if (stored && isDefunct(stored, nowMs)) {
      await store.subscriptions.deleteIfUnchanged(stored);
      return TRY_AGAIN;
    }
    if (stored?.creatingSinceMs !== undefined) {
      await finishCreating(context, stored);
      stored = await store.subscriptions.get(settings.name);
    }
    if (!stored || stored.creatingSinceMs !== undefined) return TRY_AGAIN;
    if (!ownUids.has(stored.uid)) throw alreadyExists(settings.name);
    return present(stored, topic);
  });
}

export async function getSubscription(context: Context, request: GetSubscriptionRequest): Promise<Subscription> {
  return show(context, await requireSubscription(context, request.subscription));
}

/** What a change of settings means for waiting messages. The visit would see to it too, but not before the call returns. */
async function followChange(context: Context, before: Subscription, updated: SubscriptionRecord): Promise<void> {
  const { settings, backlogId } = updated;
  if (updated.hastenedAtMs === updated.activeAtMs)
    await context.store.backlogItems.hastenSome(backlogId, updated.activeAtMs);
  const [was, is] = [before, settings].map(({ pushConfig }) =>
    toJsonString(PushConfigSchema, create(PushConfigSchema, pushConfig)),
  );
  if (was !== is && !settings.detached) await syncPush(context, updated, true);
}

function changeSettings(context: Context, name: string, change: (settings: Subscription) => Subscription) {
  const { store, clock } = context;
  return untilSettled(clock, async () => {
    const subscription = await requireSubscription(context, name);
    const nowMs = clock.nowMs();
    const settings = subscriptionSettings(change(subscription.settings), context);
    await checkDeadLetterTopic(context, settings, subscription.settings);
    const hastens = mayHasten(deliveryRules(subscription.settings), deliveryRules(settings));
    const write = async () => {
      const updated = await store.subscriptions.update(subscription, {
        settings,
        expiredUntilMs: retentionCutoffMs(subscription, nowMs),
        activeAtMs: nowMs,
        hastenedAtMs: hastens ? nowMs : subscription.hastenedAtMs,
      });
      if (updated)
        await bestEffort(context, 'apply a change at once', followChange(context, subscription.settings, updated));
      return updated;
    };
    return (await changeOwner(context, subscription, write)) ?? TRY_AGAIN;
  });
}

export async function updateSubscription(context: Context, request: UpdateSubscriptionRequest): Promise<Subscription> {
  const changes = request.subscription ?? create(SubscriptionSchema);
  const applyMask = maskedUpdate(SubscriptionSchema, changes, request.updateMask, SUBSCRIPTION_FIELDS);
  return show(context, await changeSettings(context, changes.name, applyMask));
}

export async function modifyPushConfig(context: Context, { subscription, pushConfig }: ModifyPushConfigRequest) {
  await changeSettings(context, subscription, (settings) => ({ ...settings, pushConfig }));
}

export async function deleteSubscription(context: Context, request: DeleteSubscriptionRequest): Promise<void> {
  const subscription = await requireSubscription(context, request.subscription);
  await changeOwner(context, subscription, () => context.store.subscriptions.delete(subscription));
}

export async function detachSubscription(context: Context, request: DetachSubscriptionRequest): Promise<void> {
  const found = await requireSubscription(context, request.subscription);
  checkAttached(found);
  await changeOwner(context, found, () =>
    untilSettled(context.clock, async () => {
      const subscription = await requireSubscription(context, request.subscription);
      if (subscription.uid !== found.uid || subscription.settings.detached) return;
      const changes = { settings: { ...subscription.settings, detached: true }, activeAtMs: context.clock.nowMs() };
      return (await context.store.subscriptions.update(subscription, changes)) ?? TRY_AGAIN;
    }),
  );
}

export async function listSubscriptions({ store, clock }: Context, request: ListSubscriptionsRequest) {
  const project = parseProject(request.project);
  const list = `${request.project}/subscriptions`;
  const page = await takePage<SubscriptionRecord>(list, request, async function* (afterId, count) {
    for await (const [id, subscription] of store.subscriptions.list(project, afterId, count)) {
      if (isVisible(subscription, clock.nowMs())) yield [id, subscription];
    }
  });
  const topicNames = new Set(page.items.map(({ settings }) => settings.topic));
  const topics = new Map(
    await mapConcurrently(topicNames, async (name) => [name, await store.topics.get(name)] as const),
  );
  return {
    subscriptions: page.items.map((subscription) => present(subscription, topics.get(subscription.settings.topic))),
    nextPageToken: page.nextPageToken,
  };
}
