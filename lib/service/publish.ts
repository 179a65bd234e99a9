import { packBatches } from '../model/batch.js';
import { mapConcurrently } from '../model/concurrency.js';
import type { PublishRequest } from '../model/gen/google/pubsub/v1/pubsub_pb.js';
import { checkDeliverable, checkPublish, type MessageContent } from '../model/messages.js';
import { parseName } from '../model/names.js';
import type { TopicRecord } from '../model/topic.js';
import type { Call, Context } from './context.js';
import { requireTopic } from './lookups.js';

export async function publish(
  context: Context,
  request: PublishRequest,
  call: Call = {},
): Promise<{ messageIds: string[] }> {
  parseName(request.topic, 'topics');
  checkPublish(request.messages);
  if (call.maxReplyBytes !== undefined) checkDeliverable(request.messages, call.maxReplyBytes);
  const firstId = await storeMessages(context, await requireTopic(context, request.topic), request.messages);
  return { messageIds: request.messages.map((_, index) => String(firstId + index)) };
}

/** Puts the messages in every backlog of the topic, and returns the first one's id. */
async function storeMessages(
  context: Context,
  topic: TopicRecord,
  messages: readonly MessageContent[],
): Promise<number> {
  const { store, clock, waitingRoom } = context;
  const firstId = await store.counters.takeMessageIds(messages.length);
  let uncovered = await store.backlogs.attachedAt(topic);
  if (uncovered.length === 0) return firstId;

  const batches = await mapConcurrently(packBatches(messages, clock.nowMs(), firstId), async ({ batch, messages }) => ({
    batch,
    body: await store.bodies.write(batch, messages),
  }));
  const covered = new Set<string>();
  while (uncovered.length > 0) {
    const entries = uncovered.flatMap((backlog) => batches.map((stored) => ({ ...stored, backlogId: backlog.id })));
    await mapConcurrently(entries, (entry) => store.entries.add(entry, entry.body));
    for (const backlog of uncovered) {
      covered.add(backlog.id);
      waitingRoom.wake(backlog.owner);
    }
    // A backlog that was attached while the entries were on their way gets them too.
    const latest = await store.topics.get(topic.settings.name);
    const attached = await (latest?.uid === topic.uid
      ? store.backlogs.attachedAt(latest)
      : store.backlogs.attachedNow(topic.uid));
    uncovered = attached.filter((backlog) => !covered.has(backlog.id));
  }
  return firstId;
}
