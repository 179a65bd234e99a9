// What EventBridge, Lambda's SQS poller and DynamoDB's TTL do for a deployed stack.
import { MINUTE_MS, SECOND_MS } from '../model/clock.js';
import type { Context } from '../service/context.js';
import { sweep, visitBacklog } from '../service/maintenance.js';
import type { WakeUpQueue } from '../store/queue.js';

const RECLAIM_INTERVAL_MS = 10 * MINUTE_MS;
const QUEUE_WAIT_SECONDS = 20;

async function repeat({ clock, log }: Context, signal: AbortSignal, pauseMs: number, work: () => Promise<void>) {
  while (!signal.aborted) {
    try {
      await work();
      if (pauseMs > 0) await clock.sleep(pauseMs, signal);
    } catch (error) {
      log.error('Background work failed, and will be tried again.', { error });
      await clock.sleep(Math.max(pauseMs, SECOND_MS), signal);
    }
  }
}

async function consume<WakeUp>(
  context: Context,
  signal: AbortSignal,
  queue: WakeUpQueue<WakeUp>,
  handle: (context: Context, wakeUp: WakeUp) => Promise<void>,
): Promise<void> {
  const running = new Set<Promise<void>>();
  await repeat(context, signal, 0, async () => {
    for (const wakeUp of await queue.receive(QUEUE_WAIT_SECONDS, signal)) {
      if (signal.aborted) return;
      const work: Promise<void> = handle(context, JSON.parse(wakeUp.body))
        .then(wakeUp.finish)
        .catch((error) => context.log.error('A wake-up failed, and will be tried again.', { error }))
        .finally(() => running.delete(work));
      running.add(work);
    }
  });
  await Promise.all(running);
}

/** Returns the function that stops the workers and waits for them. */
export function startWorkers(context: Context): () => Promise<void> {
  const { store, clock } = context;
  const stopping = new AbortController();
  const { signal } = stopping;
  const workers = [
    consume(context, signal, store.maintenanceQueue, visitBacklog),
    repeat(context, signal, MINUTE_MS, () => sweep(context)),
    repeat(context, signal, RECLAIM_INTERVAL_MS, () => store.reclaimer.reclaim(clock.nowMs(), signal)),
  ];
  return async () => {
    stopping.abort();
    await Promise.all(workers);
  };
}
