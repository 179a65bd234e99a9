// Stores a batch of messages that have deduplication ids, so that a crash or a race neither loses nor doubles one. The
// message that gets an id is called the original, and any other with that id is a repeat. There are three steps:
// 1. The batch is recorded as pending.
// 2. Each message tries to take its deduplication id, by a conditional write that only one message can win.
// 3. The winners are added to the topic's backlogs (each subscription's stored messages, and those kept for seeks).
// Anyone can do the last two steps again: while the ids last, the same messages win, and stay where they are stored. So
// if a publish crashes, a repeat that finds its original's batch still pending finishes that batch.
import { TRY_AGAIN } from '../../model/conflicts.js';
import type { Batch } from '../../model/messages/batch.js';
import { dedupIdOf, type StoreOutcome } from '../../model/messages/deduplication.js';
import type { MessageContent } from '../../model/messages/messages.js';
import type { TopicRecord } from '../../model/resources/topic.js';
import type { Original, PendingBatch } from '../../store/deduplication.js';
import { SECOND_MS } from '../../util/clock.js';
import { groupBy } from '../../util/collections.js';
import { mapConcurrently } from '../../util/concurrency.js';
import type { Service } from '../core/service.js';
import { addToTopic, toBatches } from './storing.js';

/**
 * A repeat first waits through these pauses for its original's publish to finish by itself. Doing step 3 twice has one
 * risk: if the batch is acked and deleted from a backlog in between, the second write brings it back.
 */
const PAUSES_MS = [20, 40, 80, 160, 320, 640];
/** A batch that is still pending after this long has probably lost its publisher, so a repeat waits no longer. */
const RECENT_MS = 5 * SECOND_MS;
/**
 * Limits the calls to the table that run at once. Local storage (`soleWriter`) allows far more than DynamoDB, since its
 * calls take no socket, and writes that are made together share one sync to the disk.
 */
export const tableCallLimits = ({ store }: Service) =>
  store.soleWriter ? { perPublish: 1000, perBatch: 1000 } : { perPublish: 128, perBatch: 32 };

/** A message's own id is its batch's `firstMessageId` plus its index. `order` is set if they have an ordering key. */
interface Pending extends PendingBatch {
  messages: readonly MessageContent[];
  /** The index of a message that has already won its deduplication id, and need not take it again. */
  wonIndex?: number;
}

const isIn = (batch: Batch, original: Original) => original.batch.firstMessageId === batch.firstMessageId;

/**
 * Does all three steps for messages that fit in one batch, and returns their outcomes. With an ordering key, it may
 * deal with only the first few (see `takeIdsInOrder`), and the caller must store the rest. Returns `TRY_AGAIN`, with
 * nothing delivered, if a rival has the first id. The caller must then leave out the known repeats and call again.
 */
export async function storeNew(
  context: Service,
  topic: TopicRecord,
  messages: MessageContent[],
): Promise<StoreOutcome[] | typeof TRY_AGAIN> {
  const { counters, bodies, deduplication } = context.store;
  const firstId = await counters.takeMessageIds(messages.length);
  const batches = await toBatches(context, topic, messages, firstId);
  const [body] = await bodies.write(batches);
  const pending = { ...batches[0], body } as Pending;
  await deduplication.addPending(pending);
  // The first deduplication id is taken before the others, so that if two equal requests race, the loser gives way
  // entirely. If each won some of the ids, the messages of an ordering key could come out of order.
  // If no message has an id, the first message stands in, and it always wins.
  const firstWithId = Math.max(0, messages.findIndex(dedupIdOf));
  const winner = await takeId(context, topic, pending, firstWithId);
  if (winner.messageId !== firstId + firstWithId) {
    await deduplication.deletePending(pending.batch);
    return TRY_AGAIN;
  }
  const originals = await finishPending(context, topic, { ...pending, wonIndex: firstWithId });
  const inOtherBatches = originals.filter((original) => !isIn(pending.batch, original));
  await ensureAllStored(context, topic, inOtherBatches);
  return originals.map(({ messageId }, index) => ({ messageId, isRepeat: messageId !== firstId + index }));
}

/** Does steps 2 and 3, and returns the original of each message that tried for its id. */
async function finishPending(context: Service, topic: TopicRecord, pending: Pending) {
  const { batch, messages } = pending;
  const takeIds = pending.order ? takeIdsInOrder : takeIdsAtOnce;
  const originals = await takeIds(context, topic, pending);
  const wonItsId = (index: number) => originals[index]?.messageId === batch.firstMessageId + index;
  // `members` lists the indexes of the messages to deliver, which leaves out the repeats.
  const members = [...messages.keys()].filter(wonItsId);
  await addToTopic(context, topic, [{ ...pending, members }]);
  await context.store.deduplication.deletePending(batch);
  return originals;
}

/** Takes one message's deduplication id. Returns its original, which is itself unless another message has the id. */
async function takeId({ store }: Service, topic: TopicRecord, { batch, messages, wonIndex }: Pending, index: number) {
  const own = { batch, messageId: batch.firstMessageId + index };
  const dedupId = dedupIdOf(messages[index] as MessageContent);
  return dedupId === undefined || index === wonIndex ? own : store.deduplication.take(topic.uid, dedupId, own);
}

function takeIdsAtOnce(context: Service, topic: TopicRecord, pending: Pending): Promise<Original[]> {
  const take = (index: number) => takeId(context, topic, pending, index);
  return mapConcurrently(pending.messages.keys(), take, tableCallLimits(context).perBatch);
}

/**
 * Takes the ids one by one, and stops after the first that a rival batch has. Say that the messages are A, B and C, and
 * a rival has B's id. Only A's and B's originals are returned, since C must not be delivered before the rival's B.
 */
async function takeIdsInOrder(context: Service, topic: TopicRecord, pending: Pending): Promise<Original[]> {
  const { batch, messages, wonIndex } = pending;
  const wanted: { dedupId: string; messageId: number }[] = [];
  for (const [index, message] of messages.entries()) {
    const dedupId = dedupIdOf(message);
    if (dedupId !== undefined && index !== wonIndex) wanted.push({ dedupId, messageId: batch.firstMessageId + index });
  }
  // As a shortcut, local storage takes the ids in one commit, and stops at the same place. DynamoDB takes none here.
  const taken = await context.store.deduplication.takeInOrder(topic.uid, batch, wanted);
  const knownByMessageId = new Map(taken.map((original, place) => [wanted[place]?.messageId, original]));
  const originals: Original[] = [];
  for (const index of messages.keys()) {
    const known = knownByMessageId.get(batch.firstMessageId + index);
    const original = known ?? (await takeId(context, topic, pending, index));
    originals.push(original);
    if (!isIn(batch, original)) break;
  }
  return originals;
}

/** The originals' batches are finished one at a time and in order, since they may share an ordering key. */
export async function ensureAllStored(context: Service, topic: TopicRecord, originals: Original[]): Promise<void> {
  for (const [{ batch }] of groupBy(originals, ({ batch }) => batch.firstMessageId).values())
    await ensureStored(context, topic, batch);
}

/** Returns once an earlier publish's batch is in all its backlogs, and finishes that publish if it has stalled. */
async function ensureStored(context: Service, topic: TopicRecord, batch: Batch): Promise<void> {
  const { store, clock } = context;
  let pending = await store.deduplication.pending(batch);
  for (const pauseMs of PAUSES_MS) {
    if (!pending || clock.nowMs() > batch.publishTimeMs + RECENT_MS) break;
    await clock.sleep(pauseMs);
    pending = await store.deduplication.pending(batch);
  }
  if (!pending) return;
  await finishPending(context, topic, {
    ...pending,
    messages: await store.bodies.readAsPublished(batch, pending.body),
  });
}
