// Runs one worker's turn at an export, which is a subscription that writes its messages to files in a bucket. The
// worker checks whether a file is due, and writes files for as long as one is. Then it books the time of the next check
// and stops. `workerLease` makes it the export's only worker, and holds the `state` that carries over to the next one.
//
// Messages normally wait until they fill a file. Once one has waited long enough, or is about to expire, a flush
// begins, in which files are written even if they are not full. In `state`, where zero means unset:
// - `flushingSinceMs` is when the present flush began, and `flushedUntilMs` is when the last complete one did.
// - `waitingSinceMs` is when the oldest message of an ordered export began to wait.
// - `failingSinceMs` is when the present series of failures began, and `pace` holds the backoff after them.
import { afterOutage, INITIAL_PACE, outageEndMs } from '../../model/delivery/push-pacing.js';
import { hasStatus, PubSubError } from '../../model/errors.js';
import { isExport } from '../../model/export/config.js';
import { firstDueMs } from '../../model/messages/batch.js';
import type { SubscriptionRecord } from '../../model/resources/subscription.js';
import type { Candidate } from '../../store/due-items.js';
import { MINUTE_MS, SECOND_MS } from '../../util/clock.js';
import { readPushingSubscription } from '../backlogs/push-subscriptions.js';
import { isPausedByNow } from '../core/fences.js';
import { findTopicOf } from '../core/lookups.js';
import { bestEffort, type Service } from '../core/service.js';
import { demandTeamOfTarget } from '../core/teams.js';
import { drawTurnWaitMs, type InstanceShare } from '../push/instance-share.js';
import type { WorkerLease } from '../push/worker-lease.js';
import {
  asRefusal,
  BUCKET_REFUSALS,
  FAILING_FOR_OTHER_CAUSE,
  NOT_FAILING,
  Refusal,
  setExportState,
} from './export-state.js';
import { formatsFor } from './formats.js';
import { surveyBacklog } from './survey.js';
import { planNextFile, SHORTEST_CHECK_MS } from './timing.js';
import { type Round, writeRound } from './writing.js';

const RUN_LIMIT_MS = 4 * MINUTE_MS;
/** A failure that lasts this long is shown to the user, whatever its cause. */
const LASTING_FAILURE_MS = MINUTE_MS;
/** A check reads the table's index of due messages, which lags, so the quiet ends this long before the next one. */
const LAG_ALLOWANCE_MS = SECOND_MS;

/** A system error's message names paths on the server, so only its code is shown. */
function describeFailure(error: unknown): string {
  const cause = error instanceof PubSubError ? error.status : (error as NodeJS.ErrnoException | undefined)?.code;
  return `Pombo could not write a file${cause ? ` (${cause})` : ''}. The cause is in the push worker's log.`;
}

/**
 * Returns the ordering keys (lanes) that a flush must try again. If the round wrote a message that is older than the
 * flush, its key may have more such messages behind it. The index does not show how old a key's next message is.
 */
function lanesStillToFlush(written: Round['written'], flushingSinceMs: number): Candidate[] {
  const lanes = new Set<string>();
  for (const { batch, lanePosition } of written)
    if (lanePosition && firstDueMs(batch) <= flushingSinceMs) lanes.add(lanePosition.lane);
  return [...lanes].map((lane) => ({ lane }));
}

/**
 * A flush goes on only for ordering keys, or after a trial of one message has worked. Old messages without a key need
 * no such care. Any that the round did not reach still show as old in the index, so the next step begins a new flush.
 */
function isFlushComplete({ written }: Round, lanesToFlush: Candidate[], isTrial: boolean): boolean {
  return lanesToFlush.length === 0 && !(isTrial && written.length > 0);
}

/** A message that does not match the schema counts too, since the round has nacked it and others may be waiting. */
const hasMadeProgress = ({ written, mismatch }: Round) => written.length > 0 || Boolean(mismatch);

export class ExportRun {
  readonly #context: Service;
  readonly #workerLease: WorkerLease;
  /** This is the worker's share of the account's Lambda instances. It is unset where the worker is not on Lambda. */
  readonly #share: InstanceShare | undefined;
  /** The lanes to try first in the next round, since the index might not show them yet. */
  #hints: Candidate[] = [];

  constructor(context: Service, workerLease: WorkerLease, share?: InstanceShare) {
    this.#context = context;
    this.#workerLease = workerLease;
    this.#share = share;
  }

  async run(signal: AbortSignal | undefined): Promise<void> {
    const { clock, log } = this.#context;
    const { address, state } = this.#workerLease;
    const endMs = clock.nowMs() + RUN_LIMIT_MS;
    let waitMs = 0;
    try {
      while (waitMs <= 0 && clock.nowMs() < endMs && !signal?.aborted) {
        if (this.#workerLease.needsRenewing && !(await this.#workerLease.renew())) return;
        waitMs = await this.#step();
      }
    } catch (error) {
      const level = hasStatus(error, 'UNAVAILABLE') ? 'warn' : 'error';
      log[level]('A file could not be written.', { subscription: address.subscription, error });
      waitMs = this.#backOff(describeFailure(error));
      await bestEffort(this.#context, 'show that an export is failing', this.#reportLastingFailure());
    }
    const nextMs = clock.nowMs() + Math.max(waitMs, 0);
    // Until `quietUntilMs` publishers need not wake a worker, since the check at `nextMs` will see their messages.
    state.quietUntilMs = nextMs - LAG_ALLOWANCE_MS;
    await this.#workerLease.release(nextMs, { mindsSkew: true });
  }

  /** Writes files if any is due. Returns how many milliseconds to wait before the next step. */
  async #step(): Promise<number> {
    const { clock } = this.#context;
    const { address, state } = this.#workerLease;
    const subscription = await readPushingSubscription(this.#context, address);
    if (!subscription || !isExport(subscription.settings)) return SHORTEST_CHECK_MS;
    const backoffLeftMs = outageEndMs(state.pace) - clock.nowMs();
    if (backoffLeftMs > 0) return backoffLeftMs;
    // When Lambda instances are scarce, workers take turns. `adjust` claims this worker's instance, and sets
    // `isTurnOver` if it cannot or if others have waited too long. The worker then steps aside for a few seconds.
    if (this.#share) await bestEffort(this.#context, "count an export's instance", this.#share.adjust(subscription));
    if (this.#share?.isTurnOver) return drawTurnWaitMs();
    if (state.flushingSinceMs) return this.#write(subscription);

    const waiting = await surveyBacklog(this.#context, subscription, state.flushedUntilMs);
    const plan = planNextFile(subscription, waiting, state.waitingSinceMs, clock.nowMs());
    if (plan.action === 'wait') {
      // The check worked and there is nothing to write yet, so any series of failures is over.
      state.failingSinceMs = 0;
      return plan.waitMs;
    }
    if (plan.action === 'flush') {
      state.flushingSinceMs = clock.nowMs();
      state.waitingSinceMs = 0;
    } else if (subscription.settings.enableMessageOrdering) {
      // Once some of an ordering key's messages are written, the index no longer shows how long the rest have waited.
      state.waitingSinceMs = plan.waitingSinceMs;
    }
    return this.#write(subscription);
  }

  /** Writes a round (one set of files), and records how it went. Returns the milliseconds until the next step. */
  async #write(subscription: SubscriptionRecord): Promise<number> {
    const context = this.#context;
    const { state } = this.#workerLease;
    // A team is another app that was given one project of this Pombo. If a team chose the bucket, it must still have
    // its project, and the bucket's owner must be one of its AWS accounts.
    const team = await demandTeamOfTarget(context, subscription).catch(asRefusal('PERMISSION_DENIED'));
    if (team instanceof Refusal) return this.#refuse(subscription, team);
    const topic = await findTopicOf(context, subscription);
    const formatOf = await formatsFor(context, subscription.settings, topic).catch(asRefusal('SCHEMA_MISMATCH'));
    if (formatOf instanceof Refusal) return this.#refuse(subscription, formatOf);

    const isFlushing = Boolean(state.flushingSinceMs);
    // After a failure, a round is a trial, with a single message.
    const isTrial = state.pace.outage !== undefined;
    const terms = { formatOf, isTrial, wantsFullFiles: !isFlushing, hints: this.#hints, owners: team?.accounts };
    const round = await writeRound(context, subscription, terms);
    this.#recordRound(round);
    if (round.refusal) return this.#refuse(subscription, BUCKET_REFUSALS[round.refusal]);
    if (round.written.length > 0) await setExportState(context, subscription, NOT_FAILING);

    this.#hints = lanesStillToFlush(round.written, state.flushingSinceMs ?? 0);
    // An operator's pause cuts a round short, which leaves the flush unfinished.
    if (isFlushing && isFlushComplete(round, this.#hints, isTrial) && !(await isPausedByNow(context, subscription))) {
      state.flushedUntilMs = state.flushingSinceMs ?? 0;
      state.flushingSinceMs = 0;
    }
    return hasMadeProgress(round) ? 0 : SHORTEST_CHECK_MS;
  }

  /** Any round that the bucket did not refuse ends the backoff, even if some message did not match the schema. */
  #recordRound({ written, mismatch, refusal }: Round): void {
    const { state } = this.#workerLease;
    const atMs = this.#context.clock.nowMs();
    if (written.length > 0) state.lastSuccessAtMs = atMs;
    if (refusal) return;
    if (mismatch) state.lastFailure = { atMs, error: mismatch };
    state.pace = INITIAL_PACE;
    if (written.length > 0) state.failingSinceMs = 0;
  }

  /** Shows why the export cannot write, and backs off. */
  async #refuse(subscription: SubscriptionRecord, { exportState, text }: Refusal): Promise<number> {
    this.#context.log.info('An export is held up.', { subscription: subscription.settings.name, error: text });
    await setExportState(this.#context, subscription, exportState);
    return this.#backOff(text);
  }

  /** Records a failure as an outage, which holds back all messages. Returns the milliseconds until the next try. */
  #backOff(error: string): number {
    const { state } = this.#workerLease;
    const atMs = this.#context.clock.nowMs();
    Object.assign(state, { pace: afterOutage(state.pace, atMs), lastFailure: { atMs, error } });
    state.failingSinceMs ||= atMs;
    return Math.max(outageEndMs(state.pace) - atMs, SHORTEST_CHECK_MS);
  }

  async #reportLastingFailure(): Promise<void> {
    const { address, state } = this.#workerLease;
    if (!state.failingSinceMs || this.#context.clock.nowMs() - state.failingSinceMs < LASTING_FAILURE_MS) return;
    const subscription = await readPushingSubscription(this.#context, address);
    // The failures count only if the present configuration was already in force when they began.
    const isSameExport = subscription && (subscription.pushConfigSinceMs ?? 0) <= state.failingSinceMs;
    if (isSameExport) await setExportState(this.#context, subscription, FAILING_FOR_OTHER_CAUSE);
  }
}
