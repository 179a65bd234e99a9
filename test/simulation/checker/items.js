// What must be true of the table after every write, whatever the clients go on to see.

/** For each kind of item: the attributes that it always has, and the numbers that never fall while it lasts. */
const KINDS = {
  resources: { has: ['uid', 'settings'], rises: ['revision', 'format', 'indexShards'] },
  backlogs: { has: ['id', 'kind', 'dueAtMs'], rises: ['indexShards', 'ownerRevision', 'format', 'retiredAtMs'] },
  push: { has: ['pace', 'dueShard'], rises: [] },
  entries: { has: ['cursor', 'leases'], rises: ['cursor', 'cuts'] },
  lanes: { has: ['version', 'revision', 'dueShard'], rises: ['version'] },
  counter: { has: [], rises: ['taken'] },
};

const isLane = ({ sk }) => sk.lastIndexOf('~') === 0;

export function* judgeWrite(before, after) {
  const prefix = after.pk.slice(0, after.pk.indexOf('#'));
  const kind = prefix === 'entries' && isLane(after) ? 'lanes' : prefix;
  const { has = [], rises = [] } = KINDS[kind] ?? {};
  const name = `${after.pk} ${after.sk}`;
  for (const attribute of has) if (after[attribute] === undefined) yield `${name} was written without ${attribute}`;
  if (kind === 'entries' && after.dueShard && !after.body) yield `the tombstone ${name} is in the index`;
  if (before?.isTombstone && before.uid === after.uid) yield `${name} was written to after its deletion`;
  if (!before || before.isTombstone || after.isTombstone) return;
  if (before.uid !== after.uid) return yield `${name} was replaced by another of its name`;
  for (const attribute of rises) {
    const [from, to] = [before[attribute], after[attribute] ?? -1];
    if (to < from) yield `the ${attribute} of ${name} fell from ${from} to ${to}`;
  }
  if (kind === 'entries' && after.body && !before.body) yield `the tombstone ${name} came back to life`;
  if (kind === 'entries' && after.members !== undefined && before.members === undefined) yield `${name} lost members`;
  if (after.fill && !(after.fill.finishedSources >= before.fill?.finishedSources))
    yield `the backfill of ${name} went back`;
}
