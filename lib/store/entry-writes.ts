// Builds the conditional writes that lease and ack an entry's messages. Nothing here sends one. An entry is the table
// item by which a subscription holds one batch of messages. The writes use these of its attributes:
//
//   members      The indexes of the batch's messages that the subscription wants.
//   cursor       How many of the members have gone out. The rest are fresh. One that has gone out, and has no lease,
//                counts as acked.
//   leases       Each message's latest delivery, under its token: a random id for messages that were leased together.
//   acked        The messages that are acked, although their token's lease is still stored.
//   putBack      The messages that were ever nacked with a delay, or refused by the dead-letter topic.
//   dueAtMs      When a pull should next look at the entry.
//   DUE_VERSION  How many writes have made a message ready sooner.
//
// While `entry.item.leases` is keyed by token, `entry.leases` and every other `Leases` are keyed by message index.
// A write names only the tokens that it changes, so the holders of different tokens never make each other retry.

import {
  absent,
  add,
  atLeast,
  below,
  type Change,
  type Condition,
  equal,
  type Path,
  remove,
  set,
  setToSum,
} from '../drivers/operations.js';
import type { DeliveryRules, Lease, Leases, LeaseTerms } from '../model/delivery/lease.js';
import { firstReadyAtMs, isPutBack, withChanges } from '../model/delivery/leases.js';
import { readyAtMs } from '../model/delivery/retries.js';
import { newLeaseToken } from '../util/ids.js';
import { DUE_VERSION, type Entry } from './entry-item.js';
import { firstLeaseBase, formatLeases } from './lease-codec.js';

export interface EntryWrite {
  update: Change[];
  conditions: Condition[];
}

/** A write names each token that it touches, and DynamoDB takes expressions of up to 4 KB. */
export const MOST_TOKENS_PER_WRITE = 100;

/** Returns the changes, or as many of them as one write can make. */
export function withinOneWrite(entry: Entry, changes: Leases): Leases {
  if (changes.size <= MOST_TOKENS_PER_WRITE) return changes;
  const tokens = new Set([...changes.keys()].map((index) => entry.leases.get(index)?.token));
  // Cutting by messages is simpler than by tokens, and safe, since a message has only one token.
  return tokens.size > MOST_TOKENS_PER_WRITE ? new Map([...changes].slice(0, MOST_TOKENS_PER_WRITE)) : changes;
}

const leasePath = (token: string): Path => ['leases', token];

function leaseUnchanged(entry: Entry, token: string): Condition {
  const stored = entry.item.leases[token];
  return stored === undefined ? absent(leasePath(token)) : equal(leasePath(token), stored);
}

/** Before a delayed write lands, the entry might be deleted, and then be put back with other members. */
function membersUnchanged({ item: { members } }: Entry): Condition {
  return members === undefined ? absent('members') : equal('members', members);
}

/**
 * Leases the next `count` fresh messages. It starts wherever the cursor stands when the write lands, so rival consumers
 * get different messages. A lease of the whole entry also makes it due when `redeliveryRules` would send it again,
 * which saves a second write. If they are false, its due time stays as it is.
 */
export function freshLeaseWrite(
  entry: Entry,
  { token, endsAtMs }: LeaseTerms,
  count: number,
  redeliveryRules: DeliveryRules | false,
): EntryWrite {
  // Other leases are stored as text, but this one is a number, so that DynamoDB can add its start to it. For five
  // messages `<endsAtMs>005000` is sent, and if the cursor is then at 10, `<endsAtMs>005010` is stored.
  const update = [
    setToSum(leasePath(token), { of: 'cursor', plus: firstLeaseBase(endsAtMs, count) }),
    setToSum('cursor', { of: 'cursor', plus: count }),
  ];
  const sameMembers = membersUnchanged(entry);
  if (count === entry.members.length && redeliveryRules) {
    const dueAtMs = readyAtMs({ token, endsAtMs, attempt: 1, state: 'open' }, redeliveryRules);
    // A repeat of this write fails too, since the first has moved the cursor.
    return { update: [...update, set('dueAtMs', dueAtMs)], conditions: [equal('cursor', 0), sameMembers] };
  }
  const someAreFresh = below('cursor', entry.members.length);
  const notARepeat = absent(leasePath(token));
  return { update, conditions: [someAreFresh, notARepeat, sameMembers] };
}

/** Replaces some messages' leases, provided that nobody has touched their tokens since the entry was read. */
export function swapWrite(entry: Entry, changes: Leases, rules: DeliveryRules): EntryWrite {
  const write = tokensWrite(entry, changes);
  addEffects(write, entry, changes, rules);
  return write;
}

/**
 * Like `swapWrite`, but the changes may include fresh messages, and it moves the cursor past those. Other fresh
 * messages that it passes would then look acked. So each gets a lease that has ended and counts no attempt.
 */
export function swapAndAdvanceWrite(entry: Entry, changes: Leases, rules: DeliveryRules): EntryWrite {
  const cursor = entry.members.findLastIndex((index) => changes.has(index)) + 1;
  if (cursor <= entry.cursor) return swapWrite(entry, changes, rules);
  const ended: Lease = { token: newLeaseToken(), attempt: 0, endsAtMs: entry.batch.publishTimeMs, state: 'open' };
  const passedByCursor = entry.members.slice(entry.cursor, cursor);
  const allChanges = withChanges(new Map(passedByCursor.map((index) => [index, ended])), changes);
  const write = tokensWrite(entry, allChanges);
  write.update.push(set('cursor', cursor));
  write.conditions.push(equal('cursor', entry.cursor));
  addEffects(write, entry, allChanges, rules);
  return write;
}

/**
 * Once a message has been put back, only an ack of its latest delivery counts. So a write that does not check which
 * delivery an ack is from, such as `plainAcksWrite`, needs this condition.
 */
export const NONE_WAS_PUT_BACK = absent('putBack');

/**
 * Acks messages whichever delivery the acks are from. A token is closed once all its messages are acked, and its lease
 * is then removed. The acks under tokens that stay open go into `acked`, where they cannot conflict with other acks.
 */
export function plainAcksWrite(entry: Entry, acks: Leases): EntryWrite {
  const unacked = [...withChanges(entry.leases, acks).values()].filter((lease) => lease.state !== 'acked');
  const openTokens = new Set(unacked.map((lease) => lease.token));
  const ackedTokens = new Set([...acks.values()].map((lease) => lease.token));
  const closedTokens = [...ackedTokens].filter((token) => !openTokens.has(token));
  const ackedInOpenTokens = [...acks].filter(([, lease]) => openTokens.has(lease.token)).map(([index]) => index);
  const update = closedTokens.map((token) => remove(leasePath(token)));
  if (ackedInOpenTokens.length > 0) update.push(add('acked', new Set(ackedInOpenTokens)));
  const closedAreUnchanged = closedTokens.map((token) => leaseUnchanged(entry, token));
  return { update, conditions: [NONE_WAS_PUT_BACK, ...closedAreUnchanged] };
}

/** Records the last acks, and leaves a tombstone: an entry that has no body, and is never due. */
export function tombstoneWrite(entry: Entry, lastAcks: Leases, expiresAtSec: number): EntryWrite {
  const { update, conditions } = tokensWrite(entry, lastAcks);
  update.push(set('expiresAtSec', expiresAtSec), remove('body'), remove('dueShard'), remove('dueAtMs'));
  // The entry might have been deleted and put back as new since it was read. Without a body it would then look damaged.
  const noneIsFresh = atLeast('cursor', entry.members.length);
  return { update, conditions: [...conditions, noneIsFresh, membersUnchanged(entry)] };
}

/** Makes the entry due later, unless a write since the read, such as a nack, has made a message ready sooner. */
export function postponeWrite(entry: Entry, dueAtMs: number): EntryWrite {
  return { update: [set('dueAtMs', dueAtMs)], conditions: [equal(DUE_VERSION, entry.item[DUE_VERSION] ?? 0)] };
}

/** Rewrites what is stored under each token that the changes touch, provided that it is as it was read. */
function tokensWrite(entry: Entry, changes: Leases): EntryWrite {
  // A change touches both the token that the message gets and the one that it had.
  const tokens = new Set<string>();
  changes.forEach((lease, index) => {
    tokens.add(lease.token);
    tokens.add(entry.leases.get(index)?.token ?? lease.token);
  });
  const leasesAfter = [...withChanges(entry.leases, changes)];
  const update = [...tokens].map((token) => {
    const own = leasesAfter.filter(([, lease]) => lease.token === token);
    return own.length > 0 ? set(leasePath(token), formatLeases(own)) : remove(leasePath(token));
  });
  return { update, conditions: [...tokens].map((token) => leaseUnchanged(entry, token)) };
}

/** Adds to a write what follows from its leases: which messages are put back, and any earlier due time. */
function addEffects({ update, conditions }: EntryWrite, entry: Entry, changes: Leases, rules: DeliveryRules): void {
  const putBack = [...changes].filter(([, lease]) => isPutBack(lease)).map(([index]) => index);
  if (putBack.length > 0) update.push(add('putBack', new Set(putBack)));
  if (makesAnyReadySooner(entry, changes, rules)) {
    const dueAtMs = Math.min(entry.dueAtMs, firstReadyAtMs(changes, rules));
    update.push(set('dueAtMs', dueAtMs), add(DUE_VERSION, 1));
    // Another write may have made the entry due sooner still, and this one must not undo that.
    conditions.push(atLeast('dueAtMs', dueAtMs));
  }
}

function makesAnyReadySooner(entry: Entry, changes: Leases, rules: DeliveryRules): boolean {
  return [...changes].some(([index, lease]) => {
    const before = entry.leases.get(index) ?? lease;
    return readyAtMs(lease, rules) < readyAtMs(before, rules) && lease.state !== 'acked';
  });
}
