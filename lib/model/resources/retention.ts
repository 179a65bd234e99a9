// Works out which messages have expired. The answer is a time, called a cutoff: messages that were first due at or
// before it have expired. A message is first due when it is published or, if it is scheduled, at its scheduled time.
import { type Duration, durationMs } from '@bufbuild/protobuf/wkt';
import type { Subscription } from '../../proto/gen/google/pubsub/v1/pubsub_pb.js';
import { checkedDuration } from '../durations.js';
import { LONGEST_RETENTION_MS, RETENTION_SECONDS } from '../limits.js';
import type { Span } from '../messages/batch.js';
import type { SubscriptionRecord } from './subscription.js';
import type { TopicRecord } from './topic.js';

const MOST_PAST_RETENTIONS = 100;

/**
 * The span of messages that have not expired: those first due after the cutoff. However late a message came due, it is
 * kept no longer than the longest allowed retention (31 days), counted from when it was published.
 */
export const keptAfter = (cutoffMs: number, nowMs: number): Required<Span> => ({
  fromMs: cutoffMs + 1,
  publishedFromMs: nowMs - LONGEST_RETENTION_MS + 1,
});

/** Checks the retention in the settings, or fills in the default. */
export function completeRetention(settings: Subscription): void {
  const { messageRetentionDuration: given } = settings;
  settings.messageRetentionDuration = checkedDuration('message_retention_duration', given, RETENTION_SECONDS);
}

export function retentionMs(
  resource: { settings: { messageRetentionDuration?: Duration | undefined } } | undefined,
): number {
  const duration = resource?.settings.messageRetentionDuration;
  return duration ? durationMs(duration) : 0;
}

/** How long a subscription's messages are kept. */
export const longerRetentionMs = (subscription: SubscriptionRecord, topic: TopicRecord | undefined): number =>
  Math.max(retentionMs(subscription), retentionMs(topic));

/**
 * Raising a topic's retention must not bring back messages that have expired. Say it was one day until noon, and is now
 * a week: what was a day old at noon stays expired. Each period of one retention gives a cutoff, and the latest wins.
 *
 * `sinceMs` is when the subscription's own retention was last set. Periods that ended before then do not concern it.
 */
function latestCutoffMs(
  topic: TopicRecord | undefined,
  { subscriptionRetentionMs, sinceMs }: { subscriptionRetentionMs: number; sinceMs: number },
  nowMs: number,
): number {
  // `sinceMs` may come from a clock that is ahead of this one, and the current period must never be left out.
  const currentPeriod = { retentionMs: retentionMs(topic), untilMs: Math.max(nowMs, sinceMs) };
  const cutoffs = [...(topic?.pastRetentions ?? []), currentPeriod]
    .filter(({ untilMs }) => untilMs >= sinceMs)
    .map((period) => period.untilMs - Math.max(period.retentionMs, subscriptionRetentionMs));
  return Math.max(...cutoffs);
}

/**
 * The cutoff of the topic's archive, the messages that it keeps for seeks. No subscription's retention applies, and
 * periods count however long ago they ended. Those with no retention are ignored, as the topic had no archive then.
 */
export function topicCutoffMs(topic: TopicRecord, nowMs: number): number {
  const pastRetentions = topic.pastRetentions?.filter((period) => period.retentionMs > 0);
  return latestCutoffMs({ ...topic, pastRetentions }, { subscriptionRetentionMs: 0, sinceMs: 0 }, nowMs);
}

/** The cutoff by the retentions alone. A topic that was deleted and made again has another uid, and is ignored. */
function cutoffByAgeMs(subscription: SubscriptionRecord, topic: TopicRecord | undefined, nowMs: number): number {
  const ownTopic = topic?.uid === subscription.topicUid ? topic : undefined;
  // This leaves out what expired before the subscription last changed. That change saved the cutoffs of the time, as
  // `expiredUntilMs` for unacked messages and `archiveExpiredUntilMs` for acked ones, and the callers below apply them.
  const terms = { subscriptionRetentionMs: retentionMs(subscription), sinceMs: subscription.retentionSinceMs };
  return latestCutoffMs(ownTopic, terms, nowMs);
}

/**
 * The cutoff of the subscription's unacked messages, by the longer of its own retention and its topic's. It is never
 * before `expiredUntilMs`, up to which messages have expired for good. A caller that has not read the topic can pass
 * undefined, and gets a cutoff that is at or after the true one.
 */
export function subscriptionCutoffMs(
  subscription: SubscriptionRecord,
  topic: TopicRecord | undefined,
  nowMs: number,
): number {
  const { expiredUntilMs, restoredAtMs = 0 } = subscription;
  const ageCutoffMs = cutoffByAgeMs(subscription, topic, nowMs);
  // A seek to a snapshot restores old messages, which must not expire at once. They are treated as being as old as the
  // seek (`restoredAtMs`). So until the cutoff reaches that time, only the longest allowed retention applies.
  const isSparedBySeek = ageCutoffMs < restoredAtMs;
  return Math.max(expiredUntilMs, isSparedBySeek ? nowMs - LONGEST_RETENTION_MS : ageCutoffMs);
}

/** The span of publish and due times whose messages the subscription still keeps. */
export const keptBy = (subscription: SubscriptionRecord, topic: TopicRecord | undefined, nowMs: number): Span =>
  keptAfter(subscriptionCutoffMs(subscription, topic, nowMs), nowMs);

/** The cutoff of the subscription's own archive, which holds its acked messages. */
export function archiveCutoffMs(
  subscription: SubscriptionRecord,
  topic: TopicRecord | undefined,
  nowMs: number,
): number {
  return Math.max(subscription.archiveExpiredUntilMs ?? 0, cutoffByAgeMs(subscription, topic, nowMs));
}

/** Returns `pastRetentions` with the current retention added, for when that is about to change. */
export function endRetentionPeriod(topic: TopicRecord, nowMs: number): TopicRecord['pastRetentions'] {
  const relevant = (topic.pastRetentions ?? []).filter(({ untilMs }) => untilMs > nowMs - LONGEST_RETENTION_MS);
  return [...relevant, { retentionMs: retentionMs(topic), untilMs: nowMs }].slice(-MOST_PAST_RETENTIONS);
}

/**
 * Every batch that was published from the returned time on, and is not yet wholly acked, belongs in the subscription's
 * archive or the topic's. Returns undefined if neither has an archive.
 */
export function retainedFromMs(subscription: SubscriptionRecord, topic: TopicRecord | undefined, nowMs: number) {
  const startsMs = subscription.archiveId ? [archiveCutoffMs(subscription, topic, nowMs) + 1] : [];
  if (topic?.archiveId) {
    const turnedOnAtMs = topic.pastRetentions?.findLast((period) => period.retentionMs === 0)?.untilMs ?? 0;
    startsMs.push(Math.max(turnedOnAtMs, topicCutoffMs(topic, nowMs) + 1));
  }
  return startsMs.length > 0 ? Math.min(...startsMs) : undefined;
}
