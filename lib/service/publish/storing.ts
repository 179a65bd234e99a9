// Stores published messages for everything that is attached to their topic. Each subscription keeps its messages in a
// backlog. A snapshot, or a topic that retains messages, owns a backlog too. Nobody pulls from such an archive, but a
// subscription that seeks copies messages out of it.
//
// Messages are packed into batches. A batch's content, its body, is written once. Then each backlog that wants the
// batch gets a table item, an entry, that refers to the body.

import type { Origin } from '../../model/delivery/dead-letters.js';
import { type LanePosition, laneOf } from '../../model/delivery/ordering.js';
import { type Batch, LARGEST_BATCH, packBatches, USUAL_BATCH } from '../../model/messages/batch.js';
import { DEDUP_WINDOW_MS } from '../../model/messages/deduplication.js';
import { matching } from '../../model/messages/filter.js';
import type { MessageContent } from '../../model/messages/messages.js';
import { collectionOf } from '../../model/names.js';
import type { TopicRecord } from '../../model/resources/topic.js';
import type { Backlog } from '../../store/backlogs.js';
import type { BodyRef } from '../../store/bodies.js';
import { mapConcurrently } from '../../util/concurrency.js';
import { upgradeIfScheduled } from '../backlogs/formats.js';
import { wakeIfIdle } from '../backlogs/push-wake-ups.js';
import { growWithLoad } from '../backlogs/shard-growth.js';
import { fenceAfterPublish } from '../core/fences.js';
import { bestEffort, type Service } from '../core/service.js';

/** A batch on its way into the backlogs. */
export interface Outgoing {
  batch: Batch;
  messages: readonly MessageContent[];
  /** An ordering key's batches wait in a queue, called its lane. This is the batch's place there, if it has a key. */
  order: LanePosition | undefined;
  /** The body is written only once a backlog wants the batch. */
  body?: BodyRef;
  /** The indexes of the messages to deliver. Without this list, all are delivered. */
  members?: number[];
}

export interface StoreOptions {
  /** If this is set, no other subscription gets the messages. */
  onlyFor?: string | undefined;
  /** Where the messages came from, if they are dead letters. */
  origin?: Origin;
}

/** With bodies in a bucket, entries are most of the cost, so messages with no ordering key go in larger batches. */
export const batchLimitsFor = ({ store }: Service, messages: readonly MessageContent[]) =>
  store.bodies.hasBucket && !messages[0]?.orderingKey ? LARGEST_BATCH : USUAL_BATCH;

/** Stores messages, which share an ordering key if they have one. Returns the first of their consecutive ids. */
export async function storeMessages(
  context: Service,
  topic: TopicRecord,
  messages: readonly MessageContent[],
  options: StoreOptions = {},
): Promise<number> {
  const { store } = context;
  const firstId = await store.counters.takeMessageIds(messages.length);
  if ((await store.backlogs.attachedAt(topic)).length > 0)
    await addToTopic(context, topic, await toBatches(context, topic, messages, firstId), options);
  return firstId;
}

/** Packs the messages into batches, and gives each its publish time and its position in its ordering key's lane. */
export async function toBatches(
  context: Service,
  topic: TopicRecord,
  messages: readonly MessageContent[],
  firstId: number,
): Promise<Outgoing[]> {
  const { store, clock } = context;
  const packed = packBatches(messages, clock.nowMs(), firstId, batchLimitsFor(context, messages));
  const lane = messages[0]?.orderingKey && laneOf(messages[0].orderingKey);
  const firstSequence = lane ? await store.counters.takeSequences(topic.uid, lane, packed.length, clock.nowMs()) : 0;
  return packed.map((one, index) => ({ ...one, order: lane ? { lane, sequence: firstSequence + index } : undefined }));
}

/**
 * Messages can be meant for just one subscription, as redriven dead letters are. They still go to the backlogs that a
 * topic or a snapshot owns, so that a seek does not lose them.
 */
const receivesMessagesFor = (subscription: string, { owner }: Backlog) =>
  owner === subscription || collectionOf(owner) !== 'subscriptions';

/**
 * An archive's entry records `onlyFor`, so that no other subscription gets those messages by seeking. An archive that
 * was copied from the named subscription, such as its snapshot, must give all that it held to whoever seeks there. So
 * the mark is left out of that archive, as it is out of the subscription's own backlog.
 */
function onlyForToRecord(backlog: Backlog, onlyFor: string | undefined): string | undefined {
  const isOwn = backlog.owner === onlyFor || backlog.copiedFrom?.subscription === onlyFor;
  return isOwn ? undefined : onlyFor;
}

/** Adds the batches to the topic's backlogs, including any that is attached while this runs. */
export async function addToTopic(
  context: Service,
  topic: TopicRecord,
  batches: Outgoing[],
  options: StoreOptions = {},
) {
  const { onlyFor } = options;
  const isRecipient = (backlog: Backlog) => !onlyFor || receivesMessagesFor(onlyFor, backlog);
  const { store } = context;
  // These are the backlogs as of `topic`, the record that was read when the publish began.
  const knownRecipients = async () => (await store.backlogs.attachedAt(topic)).filter(isRecipient);
  const addEverywhere = async (some: Outgoing[]) => {
    const covered = new Set<string>();
    let uncovered = await knownRecipients();
    while (uncovered.length > 0) {
      await addToBacklogs(context, uncovered, some, options);
      for (const backlog of uncovered) covered.add(backlog.id);
      // This reads the topic again, to find any backlog that a seek or a snapshot attached meanwhile.
      const attachedByNow = await fenceAfterPublish(context, topic);
      uncovered = attachedByNow.filter((backlog) => isRecipient(backlog) && !covered.has(backlog.id));
    }
  };
  const mustGoInOrder = batches.length !== 1 && batches[0]?.order;
  if (!mustGoInOrder) return addEverywhere(batches);
  // Each batch of an ordering key reaches every backlog before the next is added to any. Otherwise a pull, or a seek
  // that is copying entries, could find a later batch without an earlier one. The bodies are still written together.
  await writeBodies(context, sharesOf(await knownRecipients(), batches));
  for (const one of batches) await addEverywhere([one]);
}

/** A batch, and the indexes of its messages that one backlog's filter matches. */
interface Wanted {
  outgoing: Outgoing;
  members: number[];
}

/** What one backlog is to get of a publish. */
interface Share {
  backlog: Backlog;
  wanted: Wanted[];
}

/** Applies each backlog's filter to the batches. A backlog that wants nothing is left out. */
function sharesOf(backlogs: Backlog[], batches: Outgoing[]): Share[] {
  const shares: Share[] = [];
  for (const backlog of backlogs) {
    const wanted: Wanted[] = [];
    for (const outgoing of batches) {
      const members = matching(backlog.filter, outgoing.messages, outgoing.members ?? outgoing.messages.keys());
      if (members.length > 0) wanted.push({ outgoing, members });
    }
    if (wanted.length > 0) shares.push({ backlog, wanted });
  }
  return shares;
}

/** Writes each wanted body that is not yet written, and sets its batch's `body`. */
async function writeBodies({ store }: Service, shares: Share[]): Promise<void> {
  const wantedByAny = new Set(shares.flatMap(({ wanted }) => wanted.map(({ outgoing }) => outgoing)));
  const unwritten = [...wantedByAny].filter(({ body }) => !body);
  const bodies = await store.bodies.write(unwritten);
  for (const [index, outgoing] of unwritten.entries()) outgoing.body = bodies[index];
}

async function addToBacklogs(context: Service, backlogs: Backlog[], batches: Outgoing[], options: StoreOptions) {
  const shares = sharesOf(backlogs, batches);
  await writeBodies(context, shares);
  await mapConcurrently(shares, (share) => addShare(context, share, batches[0]?.order?.lane, options));
}

/**
 * A deduplicated batch can be stored again by whoever finishes its publish. Once its ids have expired, others may take
 * them, and it then has fewer members than at first. Half the window is left for clocks that differ.
 */
const hasAllItsMembers = ({ batch, members }: Outgoing, nowMs: number) =>
  !members || members.length === batch.messageCount || nowMs < batch.publishTimeMs + DEDUP_WINDOW_MS / 2;

/** Writes one backlog's entries, and wakes its consumers. `keyLane` is set if the messages have an ordering key. */
async function addShare(
  context: Service,
  { backlog: attached, wanted }: Share,
  keyLane: string | undefined,
  { origin, onlyFor }: StoreOptions,
) {
  const { store, clock, waitingRoom } = context;
  const incoming = wanted.map(({ outgoing }) => outgoing);
  // An older storage format cannot read a batch that is scheduled for later, so the backlog is first moved off it.
  await upgradeIfScheduled(context, attached, incoming);
  // Under heavy load, the index that lists the backlog's entries gets more shards, which the new entries then use.
  const backlog = await growWithLoad(context, attached, incoming);
  const lane = backlog.ordered ? keyLane : undefined;
  const recordedOnlyFor = onlyForToRecord(backlog, onlyFor);
  const areDeadLetters = origin ? true : undefined;
  const addEntry = async ({ outgoing, members }: Wanted) => {
    const { batch, order, body } = outgoing;
    if (!body) throw new Error('The body has not been written.');
    // Only an ordered backlog files the entry in a lane. Any keeps `order`, as a seek may copy it to an ordered one.
    const address = { backlogId: backlog.id, batch, lanePosition: lane ? order : undefined };
    const isNew = await store.entries.add(
      address,
      { body, members, order, areDeadLetters, origin, onlyFor: recordedOnlyFor },
      backlog,
    );
    // A seek or a snapshot can overtake a slow publish, and copy only a part of the batch to an archive first.
    if (!isNew && backlog.kind === 'archive' && hasAllItsMembers(outgoing, clock.nowMs()))
      await store.copies.complete(address, members);
  };
  await mapConcurrently(wanted, addEntry);
  // Announcing creates the lane's own item, or marks it as changed, so that consumers find the new entries.
  if (lane)
    await store.lanes.announce({ backlogId: backlog.id, indexShards: backlog.indexShards, lane }, clock.nowMs());
  if (backlog.kind === 'pulled') waitingRoom.wake(backlog.owner);
  if (backlog.pushes) {
    // The hints tell the push worker what was just written, which the index may not show yet.
    const hints = lane ? [{ lane }] : incoming.map(({ batch }) => ({ batch }));
    const waking = wakeIfIdle(context, { subscription: backlog.owner, backlogId: backlog.id, hints });
    await bestEffort(context, 'wake a push worker', waking);
  }
}
