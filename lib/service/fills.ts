// A fill copies entries from other backlogs into a new one, in steps that can be repeated.
import { timestampFromMs } from '@bufbuild/protobuf/wkt';
import { TRY_AGAIN, untilSettled } from '../model/concurrency.js';
import { PubSubError } from '../model/errors.js';
import { backlogIdsOf, expiryMs, isSnapshot, isSubscription, type Owner } from '../model/owner.js';
import { isPush } from '../model/push-config.js';
import { SNAPSHOT_LIFE_MS } from '../model/snapshot.js';
import type { Backlog, BacklogAddress, Fill } from '../store/backlogs.js';
import { bestEffort, type Context } from './context.js';
import { copyInto, narrowTo, setCopying } from './copying.js';
import { bookVisits, resourcesOf } from './owners.js';
import { syncPush } from './push-wake-ups.js';

export const stillFilling = (name: string) =>
  new PubSubError('ABORTED', `${name} is still being filled by an earlier seek or snapshot. Try again shortly.`);

/** Copies one bounded part of the next source, and returns the fill as it then stands. */
async function copySome(context: Context, target: Backlog, fill: Fill): Promise<Fill> {
  const { backlogItems, copies } = context.store;
  const source = fill.sources[fill.finishedSources];
  if (!source) return fill;
  let { oldestMs } = fill;
  const cursor = await backlogItems.readSome(source.id, source.fromMs, fill.cursor, async (items) => {
    const unacked = await copies.unackedOf(source.id, items);
    const wanted = source.isFiltered ? unacked : await narrowTo(context, target.filter, unacked);
    await copyInto(context, target, wanted);
    if (fill.alsoInto) await copyInto(context, { id: fill.alsoInto, kind: 'archive', ordered: false }, wanted);
    for (const { batch } of wanted) oldestMs = Math.min(oldestMs ?? batch.publishTimeMs, batch.publishTimeMs);
  });
  return { ...fill, oldestMs, cursor, finishedSources: fill.finishedSources + (cursor ? 0 : 1) };
}

function changesWhenFilled(owner: Owner, target: Backlog, { oldestMs }: Fill): Partial<Owner> | undefined {
  if (isSubscription(owner)) return owner.isFilling && target.kind === 'pulled' ? { isFilling: undefined } : undefined;
  if (!isSnapshot(owner) || oldestMs === undefined || oldestMs + SNAPSHOT_LIFE_MS >= expiryMs(owner)) return undefined;
  return { settings: { ...owner.settings, expireTime: timestampFromMs(oldestMs + SNAPSHOT_LIFE_MS) } };
}

/** Lets go of the sources. For a fill that is done, or whose target nobody wants any more. */
export async function endFill(context: Context, target: Backlog, fill: Fill): Promise<void> {
  if (target.kind === 'archive') {
    for (const { owner, id } of fill.sources)
      await setCopying(context, { subscription: owner, backlogId: id }, target.id, false);
  }
  const visitSources = await bookVisits(context, fill.sources);
  await context.store.backlogs.saveFill(target, undefined);
  await visitSources();
}

async function finish(context: Context, target: Backlog, fill: Fill): Promise<void> {
  const resources = resourcesOf(context, target.owner);
  const owner = await untilSettled(context.clock, async () => {
    const found = await resources.get(target.owner);
    if (!found || !backlogIdsOf(found).includes(target.id)) return undefined;
    const changes = changesWhenFilled(found, target, fill);
    return changes ? ((await resources.update(found, changes)) ?? TRY_AGAIN) : found;
  });
  context.waitingRoom.wake(target.owner);
  if (owner && isSubscription(owner) && isPush(owner.settings)) await syncPush(context, owner);
  await endFill(context, target, fill);
}

/** Goes on until a source has more than one step's worth. Says whether the fill is done. */
export async function advanceFill(context: Context, target: Backlog): Promise<boolean> {
  let { fill } = target;
  if (!fill) return true;
  while (fill.finishedSources < fill.sources.length) {
    fill = await copySome(context, target, fill);
    // Saved before delivery can start, so that no finished step is taken again after messages have been acked.
    if (!(await context.store.backlogs.saveFill(target, fill))) return true;
    if (fill.cursor) return false;
  }
  await finish(context, target, fill);
  return true;
}

/** Finishes a small fill before the call returns, and leaves a large one to the maintenance queue. */
export function startFill(context: Context, address: BacklogAddress): Promise<void> {
  const start = async () => {
    const target = await context.store.backlogs.get(address);
    if (target && !(await advanceFill(context, target))) await (await bookVisits(context, [address]))();
  };
  return bestEffort(context, 'fill a backlog', start());
}
