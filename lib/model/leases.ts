// Who holds which message of a batch, and until when. Messages are named by their index in the batch.

/** The latest delivery of one message. */
export interface Lease {
  token: string;
  /** Counts from 1. */
  attempt: number;
  /** The ack deadline, or the moment of the nack. */
  endsAtMs: number;
  acked: boolean;
}

export type Leases = ReadonlyMap<number, Lease>;

/** How far one backlog has got with one batch. */
export interface Progress {
  /** The messages that this backlog wants, in order. */
  members: readonly number[];
  /** Members before this position have gone out. One of those that has no lease is acked. */
  cursor: number;
  leases: Leases;
}

/** A client's claim on a message, as read from an ack id. */
export interface Claim {
  index: number;
  token: string;
}

export const freshCount = ({ members, cursor }: Progress): number => Math.max(0, members.length - cursor);

const unacked = (leases: Leases) => [...leases].filter(([, lease]) => !lease.acked).sort(([a], [b]) => a - b);

export const isFinished = (progress: Progress): boolean =>
  freshCount(progress) === 0 && unacked(progress.leases).length === 0;

/** The first moment at which one of these messages may go out again. */
export const nextRedeliveryMs = (leases: Leases): number => Math.min(...unacked(leases).map(([, l]) => l.endsAtMs));

export const heldBy = (leases: Leases, token: string): [number, Lease][] =>
  unacked(leases).filter(([, lease]) => lease.token === token);

/** New leases for up to `limit` messages whose last one has ended. Those that have waited longest go first. */
export function redeliver(
  leases: Leases,
  terms: { token: string; endsAtMs: number; limit: number; nowMs: number },
): Leases {
  const { token, endsAtMs } = terms;
  const due = unacked(leases).filter(([, lease]) => lease.endsAtMs <= terms.nowMs);
  due.sort(([, a], [, b]) => a.endsAtMs - b.endsAtMs || a.attempt - b.attempt);
  return new Map(
    due
      .slice(0, terms.limit)
      .map(([index, lease]) => [index, { token, endsAtMs, attempt: lease.attempt + 1, acked: false }]),
  );
}

/** The claimed lease, unless it has ended or changed hands. */
export function runningLease(leases: Leases, { index, token }: Claim, nowMs: number): Lease | undefined {
  const lease = leases.get(index);
  return lease?.token === token && !lease.acked && lease.endsAtMs > nowMs ? lease : undefined;
}

function changeRunning(
  leases: Leases,
  claims: readonly Claim[],
  nowMs: number,
  change: (lease: Lease) => Lease,
): Leases {
  const changes = new Map<number, Lease>();
  for (const claim of claims) {
    const lease = runningLease(leases, claim, nowMs);
    if (lease) changes.set(claim.index, change(lease));
  }
  return changes;
}

/** The leases that change when the claims' holder sets a new deadline. */
export const setDeadline = (leases: Leases, claims: readonly Claim[], endsAtMs: number, nowMs: number): Leases =>
  changeRunning(leases, claims, nowMs, (lease) => ({ ...lease, endsAtMs }));

/** Like a nack, for messages that no consumer saw: the attempt does not count. */
export const undoDelivery = (leases: Leases, claims: readonly Claim[], nowMs: number): Leases =>
  changeRunning(leases, claims, nowMs, (lease) => ({ ...lease, endsAtMs: nowMs, attempt: lease.attempt - 1 }));

/** The leases that change when the claims are acked. An ack from any delivery counts. */
export function acknowledge(leases: Leases, claims: readonly Claim[]): Leases {
  const changes = new Map<number, Lease>();
  for (const { index } of claims) {
    const lease = leases.get(index);
    if (lease && !lease.acked) changes.set(index, { ...lease, acked: true });
  }
  return changes;
}

export const withChanges = (leases: Leases, changes: Leases): Leases => new Map([...leases, ...changes]);
