// Aimed faults. Faults that strike at random mostly hit the commonest calls, and rarely when a rival is near. So each
// run picks some kinds of call, rare ones as often as common ones, and keeps such a call back until its item changes.

/** How long a caller may be kept waiting. The longer ones outlast a lease, a push worker and a half-made resource. */
const HOLDS_MS = [1500, 4000, 4000, 4000, 12_000, 12_000, 35_000, 65_000];
/** For all the holds on one instance. Pombo assumes that no step of a backfill takes two minutes. */
const MOST_HELD_MS = 100_000;
const MOST_STRIKES_OF_A_KIND = { usual: 3, inFocus: 8 };
const LATEST_WRITE_MS = 50_000;

/** These are mostly deleted long after their last use, so a late write to one may wait for that. */
const outlivesItsUse = ({ kind }) => /Item (backlogs|push)|^UpdateItem resources/.test(kind);
const isOfBackfill = ({ kind }) => / (fill|filler,fillingUntilMs)$/.test(kind);

/** Each gives a test of whether a change to the item ends the wait. */
const CUES = {
  'a change': () => () => true,
  'some changes': (_, dice) => {
    let left = dice.pick([2, 3, 5]);
    return () => --left === 0;
  },
  'the like': (call) => (change) => change.kind === call.kind,
  deletion: () => (change) => change.isDeletion,
  creation: () => (change) => change.isCreation,
  nothing: () => () => false,
};

const idOf = ({ pk, sk }) => `${pk}\n${sk}`;

export class Ambushes {
  /** Called when a hold begins. It makes the calls that race it, and resolves when they are done. */
  provoke = async () => {};
  /** While it is set, no backfill can start. */
  refusesBackfills = false;
  #trap;
  #world;
  #aims = new Map();
  /** By item. */
  #waits = new Map();
  #isOver = false;

  constructor(world) {
    this.#world = world;
  }

  #drawAim({ kind, isWrite, key }) {
    const { dice, plan } = this.#world;
    const isInFocus = plan.aimedAt?.test(kind);
    const { late, held, failed } = plan.aimedShares;
    const extra = isInFocus && !plan.isOnlyLate ? 0.5 : 0;
    const kinds = [
      ...(isWrite && key && dice.chance(late + extra) ? ['late write'] : []),
      ...(dice.chance((isWrite ? held : held / 3) + extra) ? ['held call'] : []),
      ...(dice.chance(failed) ? [dice.pick(['aimed crash', isWrite && key ? 'abandoned write' : 'refused call'])] : []),
    ];
    const left = MOST_STRIKES_OF_A_KIND[isInFocus ? 'inFocus' : 'usual'];
    return { kinds, chance: dice.pick([isInFocus ? 0.3 : 0.1, 0.3, 0.8]), left };
  }

  /** Aims the fault at the next call whose kind matches. The call is kept back until `release`. */
  setTrap(fault, pattern) {
    const trap = { fault, pattern };
    const sprung = new Promise((resolve) => Object.assign(trap, { spring: resolve }));
    trap.released = new Promise((resolve) => Object.assign(trap, { end: resolve }));
    this.#trap = trap;
    const release = () => {
      this.#trap = undefined;
      trap.end();
    };
    return { sprung, release };
  }

  #trapAimAt(call) {
    const trap = this.#trap;
    if (!call.isWrite || !trap.pattern.test(call.kind)) return undefined;
    this.#trap = undefined;
    call.trap = trap;
    trap.spring();
    return trap.fault;
  }

  /** The fault that is aimed at this call, if any. */
  aimAt(call) {
    const { dice, faults } = this.#world;
    if (this.#isOver) return undefined;
    if (isOfBackfill(call) && (this.refusesBackfills || faults.strikes('failed backfill'))) return 'refused call';
    if (this.#trap?.fault) return this.#trapAimAt(call);
    if (!this.#aims.has(call.kind)) this.#aims.set(call.kind, this.#drawAim(call));
    const aim = this.#aims.get(call.kind);
    if (aim.kinds.length === 0 || !dice.chance(aim.chance)) return undefined;
    const kind = dice.pick(aim.kinds);
    if (kind !== 'late write' && aim.left-- <= 0) return undefined;
    faults.count(kind);
    return kind;
  }

  /** Resolves on the cue, or at the limit. Without a limit it outlasts the faults. */
  #until(call, cue, limitMs) {
    const { scheduler, dice } = this.#world;
    const id = call.key ? idOf(call.key) : '';
    if (!this.#waits.has(id)) this.#waits.set(id, new Set());
    return new Promise((resolve) => {
      const end = () => {
        this.#waits.get(id).delete(wait);
        resolve();
      };
      const wait = { isCue: CUES[cue](call, dice), end, hasLimit: limitMs !== undefined };
      this.#waits.get(id).add(wait);
      if (wait.hasLimit) scheduler.after(limitMs, end);
    });
  }

  #anyCue = () => this.#world.dice.pick(['deletion', ...Object.keys(CUES)]);

  /** Resolves when the held call is to go on. */
  async hold(instance, call) {
    const { scheduler, dice, history } = this.#world;
    if (call.trap) return call.trap.released;
    const limitMs = dice.pick(HOLDS_MS);
    if (instance.heldMs + limitMs > MOST_HELD_MS) return;
    instance.heldMs += limitMs;
    const event = history.note('hold', { of: call.kind });
    const raced = this.provoke().then(() => scheduler.sleep(dice.pick([20, 200, 2500])));
    await (dice.chance(0.6)
      ? Promise.race([raced, this.#until(call, 'nothing', limitMs)])
      : this.#until(call, this.#anyCue(), limitMs));
    event.endMs = scheduler.elapsedMs;
    instance.heldMs -= limitMs - (event.endMs - event.startMs);
  }

  /** Resolves when a write that its caller no longer waits for is to land. */
  delay(call) {
    const { dice } = this.#world;
    if (call.trap) return call.trap.released;
    if (outlivesItsUse(call) && dice.chance(0.3)) return this.#until(call, 'deletion');
    return this.#until(call, this.#anyCue(), this.#isOver ? 0 : dice.between(0, LATEST_WRITE_MS));
  }

  noteChange(key, change) {
    for (const wait of this.#waits.get(idOf(key)) ?? []) if (wait.isCue(change)) wait.end();
  }

  stop() {
    this.#isOver = true;
    for (const waits of this.#waits.values()) for (const { hasLimit, end } of waits) if (hasLimit) end();
  }
}
