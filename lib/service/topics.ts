import { create } from '@bufbuild/protobuf';
import { mapConcurrently, TRY_AGAIN, untilSettled } from '../model/concurrency.js';
import { alreadyExists } from '../model/errors.js';
import {
  type DeleteTopicRequest,
  type GetTopicRequest,
  type ListTopicSubscriptionsRequest,
  type ListTopicsRequest,
  type Topic,
  TopicSchema,
  type UpdateTopicRequest,
} from '../model/gen/google/pubsub/v1/pubsub_pb.js';
import { newUid } from '../model/ids.js';
import { parseProject } from '../model/names.js';
import { takePage } from '../model/paging.js';
import { maskedUpdate } from '../model/settings.js';
import { isVisible } from '../model/subscription.js';
import { TOPIC_FIELDS, topicSettings } from '../model/topic.js';
import type { Context } from './context.js';
import { requireTopic } from './lookups.js';

export async function createTopic({ store, clock }: Context, request: Topic): Promise<Topic> {
  const topic = { uid: newUid(), revision: 0, settings: topicSettings(request) };
  const stored = await untilSettled(clock, async () => (await store.topics.insert(topic)) ?? TRY_AGAIN);
  if (stored.uid !== topic.uid) throw alreadyExists(request.name);
  return topic.settings;
}

export async function getTopic(context: Context, request: GetTopicRequest): Promise<Topic> {
  return (await requireTopic(context, request.topic)).settings;
}

export async function updateTopic(context: Context, request: UpdateTopicRequest): Promise<Topic> {
  const changes = request.topic ?? create(TopicSchema);
  const applyMask = maskedUpdate(TopicSchema, changes, request.updateMask, TOPIC_FIELDS);
  return untilSettled(context.clock, async () => {
    const topic = await requireTopic(context, changes.name);
    const settings = topicSettings(applyMask(topic.settings));
    return (await context.store.topics.update(topic, { settings })) ? settings : TRY_AGAIN;
  });
}

/** The topic's backlogs belong to their subscriptions, and go when those do. */
export async function deleteTopic(context: Context, request: DeleteTopicRequest): Promise<void> {
  await context.store.topics.delete(await requireTopic(context, request.topic));
}

export async function listTopics({ store }: Context, request: ListTopicsRequest) {
  const project = parseProject(request.project);
  const { items, nextPageToken } = await takePage(`${request.project}/topics`, request, (afterId, count) =>
    store.topics.list(project, afterId, count),
  );
  return { topics: items.map((topic) => topic.settings), nextPageToken };
}

export async function listTopicSubscriptions(context: Context, request: ListTopicSubscriptionsRequest) {
  const { store, clock } = context;
  const topic = await requireTopic(context, request.topic);
  const page = await takePage<string>(`${request.topic}/subscriptions`, request, async function* (afterName, count) {
    for await (const backlogs of store.backlogs.list(topic.uid, afterName, count)) {
      // A backlog outlasts its owner for a while, so the subscription has the last word.
      const names = await mapConcurrently(backlogs, async ({ owner, id }) => {
        const subscription = await store.subscriptions.get(owner);
        const attached = subscription?.backlogId === id && !subscription.settings.detached;
        return attached && isVisible(subscription, clock.nowMs()) ? [owner] : [];
      });
      for (const name of names.flat()) yield [name, name];
    }
  });
  return { subscriptions: page.items, nextPageToken: page.nextPageToken };
}
