import { create } from '@bufbuild/protobuf';
import { TRY_AGAIN, untilSettled } from '../model/concurrency.js';
import {
  type DeleteTopicRequest,
  type GetTopicRequest,
  type ListTopicSnapshotsRequest,
  type ListTopicSubscriptionsRequest,
  type ListTopicsRequest,
  type Topic,
  TopicSchema,
  type UpdateTopicRequest,
} from '../model/gen/google/pubsub/v1/pubsub_pb.js';
import { newUid } from '../model/ids.js';
import { endRetentionPeriod, retentionMs } from '../model/retention.js';
import { maskedUpdate } from '../model/settings.js';
import { TOPIC_FIELDS, type TopicRecord, topicSettings } from '../model/topic.js';
import type { Context } from './context.js';
import { listOfTopic, listVisible } from './listing.js';
import { requireTopic } from './lookups.js';
import { addBacklog, attach, changeOwner, createOwner, PLAIN_ARCHIVE } from './owners.js';

export async function createTopic(context: Context, request: Topic): Promise<Topic> {
  const settings = topicSettings(request);
  const draft = async (): Promise<TopicRecord> => ({
    uid: newUid(),
    revision: 0,
    settings,
    ...(settings.messageRetentionDuration && { archiveId: newUid(), creatingSinceMs: context.clock.nowMs() }),
  });
  const attachArchive = async (topic: TopicRecord) =>
    topic.archiveId === undefined || (await attach(context, topic, topic.archiveId, PLAIN_ARCHIVE)).topicExists;
  return (await createOwner(context, context.store.topics, draft, attachArchive)).settings;
}

export async function getTopic(context: Context, request: GetTopicRequest): Promise<Topic> {
  return (await requireTopic(context, request.topic)).settings;
}

export async function updateTopic(context: Context, request: UpdateTopicRequest): Promise<Topic> {
  const { store, clock } = context;
  const requested = request.topic ?? create(TopicSchema);
  const applyMask = maskedUpdate(TopicSchema, requested, request.updateMask, TOPIC_FIELDS);
  const changesTo = (topic: TopicRecord, newArchiveId?: string) => {
    const settings = topicSettings(applyMask(topic.settings));
    const isSameRetention = retentionMs({ settings }) === retentionMs(topic);
    return {
      settings,
      archiveId: settings.messageRetentionDuration && (newArchiveId ?? topic.archiveId),
      pastRetentions: isSameRetention ? topic.pastRetentions : endRetentionPeriod(topic, clock.nowMs()),
    };
  };
  const updated = await untilSettled(clock, async () => {
    const topic = await requireTopic(context, requested.name);
    const changes = changesTo(topic);
    const write = () =>
      changes.settings.messageRetentionDuration && !topic.archiveId
        ? addBacklog(context, store.topics, { owner: topic, plan: PLAIN_ARCHIVE, commit: changesTo })
        : store.topics.update(topic, changes);
    return (await changeOwner(context, topic, write)) ?? TRY_AGAIN;
  });
  return updated.settings;
}

/** Its subscriptions and snapshots keep their backlogs. */
export async function deleteTopic(context: Context, request: DeleteTopicRequest): Promise<void> {
  const topic = await requireTopic(context, request.topic);
  await changeOwner(context, topic, () => context.store.topics.delete(topic));
}

export async function listTopics(context: Context, request: ListTopicsRequest) {
  const { items, nextPageToken } = await listVisible(context, context.store.topics, request);
  return { topics: items.map((topic) => topic.settings), nextPageToken };
}

export async function listTopicSubscriptions(context: Context, request: ListTopicSubscriptionsRequest) {
  const { items, nextPageToken } = await listOfTopic(context, 'subscriptions', request);
  return { subscriptions: items, nextPageToken };
}

export async function listTopicSnapshots(context: Context, request: ListTopicSnapshotsRequest) {
  const { items, nextPageToken } = await listOfTopic(context, 'snapshots', request);
  return { snapshots: items, nextPageToken };
}
