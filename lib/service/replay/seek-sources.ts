// Works out where a seek finds the messages that are to be unacked afterwards. Each source is a backlog (a store of
// messages) with the span of it to copy. A subscription delivers from its own backlog. An archive is one that only
// keeps messages for seeks: a snapshot has one, and so can a topic or a subscription.

import { timestampMs } from '@bufbuild/protobuf/wkt';
import { checkRange, failedPrecondition, invalidArgument } from '../../model/errors.js';
import type { Span } from '../../model/messages/batch.js';
import {
  archiveCutoffMs,
  keptAfter,
  retainedFromMs,
  subscriptionCutoffMs,
  topicCutoffMs,
} from '../../model/resources/retention.js';
import type { SubscriptionRecord } from '../../model/resources/subscription.js';
import type { TopicRecord } from '../../model/resources/topic.js';
import type { SeekRequest } from '../../proto/gen/google/pubsub/v1/pubsub_pb.js';
import type { BackfillSource } from '../../store/backlogs.js';
import { MINUTE_MS } from '../../util/clock.js';
import { addressOf } from '../backlogs/attaching.js';
import { stillBackfilling } from '../backlogs/backfills.js';
import { mayHaveFormat3SortKeys } from '../backlogs/formats.js';
import { withInheritedSources } from '../backlogs/inherited-sources.js';
import { demand } from '../core/access.js';
import type { CallContext } from '../core/call.js';
import { requireSnapshot } from '../core/lookups.js';

/** The range of seconds that a protobuf Timestamp can hold. */
const TIMESTAMP_SECONDS = { min: -62_135_596_800, max: 253_402_300_799 };

/** A seek to a time this close counts as one to now, since the caller's clock may be off and its call takes time. */
const COUNTS_AS_NOW_MS = MINUTE_MS;

/** A seek to now is a purge. Unlike a seek into the past, it also drops scheduled messages that are not yet due. */
const isPurge = (timeMs: number, nowMs: number) => timeMs >= nowMs - COUNTS_AS_NOW_MS;

/**
 * Returns the span to copy from a backlog whose messages have expired up to `cutoffMs`. `fromMs` bounds when a message
 * is due, and `publishedFromMs` when it was published. Take one published at 9:00 and scheduled for 15:00. At noon, a
 * seek to 10:00 keeps it, since it is due after that. A purge drops it, since it was published before noon.
 */
function spanToCopy(timeMs: number, cutoffMs: number, nowMs: number): Span {
  const unexpired = keptAfter(cutoffMs, nowMs);
  return {
    fromMs: Math.max(timeMs, unexpired.fromMs),
    publishedFromMs: isPurge(timeMs, nowMs) ? Math.max(timeMs, unexpired.publishedFromMs) : unexpired.publishedFromMs,
  };
}

/**
 * The archives come first. They have whole batches, where the subscription's backlog has only the unacked parts, so
 * copying that last usually has nothing to add.
 */
function sourcesForTime(
  subscription: SubscriptionRecord,
  topic: TopicRecord | undefined,
  timeMs: number,
  nowMs: number,
) {
  // A seek well into the future keeps nothing. One to just after now still needs sources, because a seek takes seconds,
  // and a message published meanwhile can be later than the target.
  if (timeMs > nowMs + COUNTS_AS_NOW_MS) return [];
  const { archiveId, backlogId } = subscription;
  // A source that `isFiltered` holds only what the subscription's filter has let through.
  const sources: BackfillSource[] = [];
  if (topic?.archiveId) {
    const span = spanToCopy(timeMs, topicCutoffMs(topic, nowMs), nowMs);
    sources.push({ ...addressOf(topic, topic.archiveId), ...span, isFiltered: false });
  }
  if (archiveId) {
    const span = spanToCopy(timeMs, archiveCutoffMs(subscription, topic, nowMs), nowMs);
    sources.push({ ...addressOf(subscription, archiveId), ...span, isFiltered: true });
  }
  const span = spanToCopy(timeMs, subscriptionCutoffMs(subscription, topic, nowMs), nowMs);
  // Messages are sorted by when they are due, but the older format 3 sorted them by when they were published. A backlog
  // that may still have such sort keys is read from its start, except in a purge, which drops scheduled messages.
  const isFromStart = !isPurge(timeMs, nowMs) && mayHaveFormat3SortKeys(subscription);
  sources.push({
    ...addressOf(subscription, backlogId),
    ...span,
    isFromStart,
    isFiltered: true,
    retainedFromMs: retainedFromMs(subscription, topic, nowMs),
  });
  return sources;
}

/** A snapshot has an archive of its own, and all of that is copied. */
async function sourcesForSnapshot(
  context: CallContext,
  subscription: SubscriptionRecord,
  name: string,
): Promise<BackfillSource[]> {
  await demand(context, 'pubsub.snapshots.seek', name);
  const snapshot = await requireSnapshot(context, name);
  if (snapshot.topicUid !== subscription.topicUid) {
    throw failedPrecondition(
      `The snapshot ${name} is of another topic than the subscription ${subscription.settings.name}.`,
    );
  }
  const address = addressOf(snapshot, snapshot.archiveId);
  const archive = await context.store.backlogs.get(address);
  const isSnapshotIncomplete = Boolean(archive?.fill);
  if (isSnapshotIncomplete) throw stillBackfilling(name);
  return [{ ...address, fromMs: 0, isFiltered: false }];
}

export type Target = SeekRequest['target'] & { case: string };

export function checkTarget(target: SeekRequest['target']): asserts target is Target {
  if (!target.case) throw invalidArgument('No target was specified in the SeekRequest. Give a time or a snapshot.');
  if (target.case === 'time') checkRange('time.seconds', Number(target.value.seconds), TIMESTAMP_SECONDS);
}

/**
 * Returns the backlogs that have the messages which are to be unacked after the seek. If one of them is still being
 * filled, its own sources are included.
 */
export async function sourcesFor(
  context: CallContext,
  subscription: SubscriptionRecord,
  topic: TopicRecord | undefined,
  target: Target,
  nowMs: number,
) {
  if (target.case === 'snapshot')
    return withInheritedSources(context, await sourcesForSnapshot(context, subscription, target.value));
  // Publish times are whole milliseconds, so the target is rounded up.
  const timeMs = timestampMs({ ...target.value, nanos: 0 }) + Math.ceil(target.value.nanos / 1e6);
  return withInheritedSources(context, sourcesForTime(subscription, topic, timeMs, nowMs));
}
