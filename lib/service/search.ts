import type { Budget } from '../model/budget.js';
import type { Delivery } from '../model/delivery.js';
import type { DeliveryRules } from '../model/delivery-rules.js';
import type { SubscriptionRecord } from '../model/subscription.js';
import type { Candidate } from '../store/backlog-items.js';
import type { Context } from './context.js';

export interface LeaseRequest {
  subscription: SubscriptionRecord;
  budget: Budget;
  ackDeadlineMs: number;
  /** How many consumers, this one included, are waiting for a fair share. */
  sharedBetween?: number;
  /** Leases a single message of each ordering key. */
  onePerKey?: boolean;
  /** Tried before the index, which may not show them yet. */
  hints?: Candidate[];
}

/** One request's search for messages, as it goes from entry to entry and lane to lane. */
export interface Search extends LeaseRequest {
  context: Context;
  rules: DeliveryRules;
  /** Messages published up to this moment are out of retention. */
  cutoffMs: number;
  /** What has been leased so far. */
  deliveries: Delivery[];
}

/** Bounds the work on one entry or lane that others keep changing. What is left stays due. */
export const ROUNDS_PER_CANDIDATE = 5;
