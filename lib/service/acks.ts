import { type AckId, checkAckIdCount, exactlyOnceFailure, type MessageRef, parseAckId } from '../model/ack-id.js';
import { SECOND_MS } from '../model/clock.js';
import { PubSubError } from '../model/errors.js';
import type { AcknowledgeRequest, ModifyAckDeadlineRequest } from '../model/gen/google/pubsub/v1/pubsub_pb.js';
import type { Refusal } from '../model/leases.js';
import { checkAckDeadline, type SubscriptionRecord } from '../model/subscription.js';
import { bestEffort, type Context } from './context.js';
import { openSubscription } from './lookups.js';
import { settle } from './settling.js';

/** The ack ids that a client must be told had no effect. Without exactly-once there are none. */
export type Refusals = Map<string, Refusal>;

export async function ack<Ref extends MessageRef>(context: Context, subscription: SubscriptionRecord, refs: Ref[]) {
  const refusals = await settle(context, subscription, refs, { kind: 'ack' });
  context.flowControl.acked(refs.filter((ref) => !refusals.has(ref)));
  if (refs.some((ref) => ref.place)) context.waitingRoom.wake(subscription.settings.name);
  return refusals;
}

export async function nack<Ref extends MessageRef>(context: Context, subscription: SubscriptionRecord, refs: Ref[]) {
  const refusals = await settle(context, subscription, refs, { kind: 'deadline', endsAtMs: context.clock.nowMs() });
  context.flowControl.ended(refs);
  if (subscription.settings.deadLetterPolicy) {
    const nacked = refs.filter((ref) => !refusals.has(ref));
    await bestEffort(
      context,
      'forward dead letters',
      context.leasing.forwardDeadLetters(context, subscription, nacked),
    );
  }
  context.waitingRoom.wake(subscription.settings.name);
  return refusals;
}

/** Undoes the leases of messages that never left this instance. */
export async function giveBack(context: Context, subscription: SubscriptionRecord, refs: readonly MessageRef[]) {
  if (refs.length === 0) return;
  await bestEffort(context, 'give back unsent messages', settle(context, subscription, refs, { kind: 'undo' }));
  context.waitingRoom.wake(subscription.settings.name);
}

/** A malformed id fails the whole request, except under exactly-once, where the valid ids must take effect. */
async function onAckIds(
  { settings }: SubscriptionRecord,
  texts: readonly string[],
  apply: (ids: AckId[]) => Promise<Map<AckId, Refusal>>,
): Promise<Refusals> {
  checkAckIdCount(texts);
  const refusals: Refusals = new Map();
  const ids: AckId[] = [];
  for (const text of new Set(texts)) {
    const id = parseAckId(settings.name, text);
    if (!(id instanceof PubSubError)) ids.push(id);
    else if (settings.enableExactlyOnceDelivery) refusals.set(text, 'invalid');
    else throw id;
  }
  const refused = await apply(ids);
  if (settings.enableExactlyOnceDelivery) for (const [id, refusal] of refused) refusals.set(id.text, refusal);
  return refusals;
}

export const ackMessages = (context: Context, subscription: SubscriptionRecord, ackIds: string[]): Promise<Refusals> =>
  onAckIds(subscription, ackIds, (ids) => ack(context, subscription, ids));

export function setDeadlines(
  context: Context,
  subscription: SubscriptionRecord,
  { ackIds, ackDeadlineSeconds }: { ackIds: string[]; ackDeadlineSeconds: number },
): Promise<Refusals> {
  const endsAtMs = context.clock.nowMs() + ackDeadlineSeconds * SECOND_MS;
  return onAckIds(subscription, ackIds, (ids) =>
    ackDeadlineSeconds === 0
      ? nack(context, subscription, ids)
      : settle(context, subscription, ids, { kind: 'deadline', endsAtMs }),
  );
}

export async function acknowledge(context: Context, request: AcknowledgeRequest): Promise<void> {
  const refusals = await ackMessages(context, await openSubscription(context, request.subscription), request.ackIds);
  if (refusals.size > 0) throw exactlyOnceFailure(request.ackIds, refusals);
}

export async function modifyAckDeadline(context: Context, request: ModifyAckDeadlineRequest): Promise<void> {
  checkAckDeadline(request.ackDeadlineSeconds, 0);
  const refusals = await setDeadlines(context, await openSubscription(context, request.subscription), request);
  if (refusals.size > 0) throw exactlyOnceFailure(request.ackIds, refusals);
}
