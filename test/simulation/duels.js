// In a busy run, a race of several steps is nearly always spoilt by something else. A duel has the subscription to
// itself: a few moves, then one that is stopped at one of its writes while some rival moves run, and then a probe.
import { MINUTE } from '../support/clock.js';

const DUELS = 10;
/** Past the time that a backlog may stay half attached, and within that of a backfill's step. */
const LINGERING_MS = 75_000;
/** A move that takes longer is waiting for the stopped one. */
const MOVE_MS = 1500;

const SETTLEMENTS = ['pull', 'ack', 'nack', 'nack', 'delay', 'delay', 'extend', 'discard', 'ack again', 'publish'];
const CHANGES = ['snapshot', 'snapshot', 'restore', 'restore', 'rewind', 'purge', 'update', 'retain'];

/** The moves that each kind of duel draws from. */
const KINDS = [
  { opening: ['pull', 'pull', 'extend'], stopped: SETTLEMENTS, rivals: SETTLEMENTS },
  {
    opening: ['consume', 'consume', 'publish'],
    stopped: ['pull', 'consume'],
    rivals: ['publish', 'publish', 'pull', 'ack again'],
  },
  {
    opening: ['pull', 'ack', 'snapshot'],
    stopped: ['publish', 'publish', 'consume', 'pull'],
    rivals: [...CHANGES, 'update', 'recreate'],
  },
  {
    opening: ['pull', 'ack', 'snapshot'],
    stopped: CHANGES,
    rivals: ['consume', 'consume', 'linger', 'linger', ...CHANGES],
  },
  {
    opening: ['pull', 'publish'],
    stopped: ['snapshot', 'rewind', 'retain'],
    rivals: ['consume', 'discard', 'outlast', 'rewind'],
    defers: true,
  },
];

/** About how many writes each move makes. */
const writesOf = (move) => (CHANGES.includes(move) ? 11 : move === 'publish' ? 5 : 2);

class Duel {
  #world;
  #subscription;
  #key;
  #held = [];
  #acked = [];
  #moves = [];

  constructor(world, subscription, key) {
    this.#world = world;
    this.#subscription = subscription;
    this.#key = key;
  }

  #takeSome() {
    return this.#held.splice(0, this.#world.dice.pick([1, 1, 100]));
  }

  async #ack(held) {
    await this.#world.clients.settle(this.#subscription.id, held);
    this.#acked.push(...held);
  }

  async #pass(delayMs) {
    await this.#world.scheduler.sleep(delayMs);
    await this.#world.fleet.sweep();
    await this.#world.scheduler.sleep(500);
  }

  async #perform(move) {
    const { clients, dice, admin, operator } = this.#world;
    const { id, retentionMs } = this.#subscription;
    const moves = {
      publish: () => clients.publish(this.#key),
      pull: async () => this.#held.push(...(await clients.pull(id, dice.pick([1, 1, 2, 10])))),
      consume: async () => this.#ack(await clients.pull(id, 100)),
      ack: () => this.#ack(this.#takeSome()),
      'ack again': () => clients.settle(id, this.#acked),
      nack: () => clients.settle(id, this.#takeSome(), 0),
      extend: () => clients.settle(id, this.#held, 60),
      delay: () => clients.ask(id, this.#takeSome(), { delayMs: dice.pick([3000, 8000]) }),
      discard: () => operator.discardRecent(id),
      linger: () => this.#pass(LINGERING_MS),
      outlast: () => retentionMs && this.#pass(retentionMs + MINUTE).then(() => clients.pull(id, 1)),
    };
    await (moves[move] ?? (() => admin.change(this.#subscription, move)))();
  }

  /** Goes on once the index and every clock have caught up with the move, or once it is plainly stuck. */
  async #play(move) {
    const { scheduler, dice } = this.#world;
    const playing = this.#perform(move);
    this.#moves.push(playing);
    await (['linger', 'outlast'].includes(move) ? playing : Promise.race([playing, scheduler.sleep(MOVE_MS)]));
    await scheduler.sleep(dice.pick([0, 1100, 1100]));
  }

  async fight() {
    const { dice, ambushes, auditor, scheduler, history } = this.#world;
    const kind = dice.pick(KINDS);
    const some = (moves) => Array.from({ length: dice.pick([1, 2, 3]) }, () => dice.pick(moves));
    const [opening, stopped, drawn] = [some(kind.opening), dice.pick(kind.stopped), some(kind.rivals)];
    const rivals = drawn.filter((move, index) => move !== 'linger' || drawn.indexOf(move) === index);
    const defers = kind.defers ?? dice.chance(0.2);
    // No call waits as long as a retention.
    const fault =
      !kind.defers && dice.pick(['held call', 'held call', 'held call', 'late write', 'late write', 'abandoned write']);
    history.note('duel', { opening, stopped, rivals, fault, defers });

    for (const move of ['publish', ...opening]) await this.#play(move);
    ambushes.refusesBackfills = defers;
    const trap = ambushes.setTrap(fault, Math.floor(dice.between(0, writesOf(stopped))));
    await Promise.race([this.#play(stopped), trap.sprung]);
    for (const move of rivals) await this.#play(move);
    trap.release();
    await scheduler.sleep(dice.pick([100, 3000]));
    ambushes.refusesBackfills = false;
    await Promise.all(this.#moves);
    await auditor.probe(this.#subscription.id, (held) => this.#ack([...this.#held, ...held]));
  }
}

export async function fightDuels(world, subscriptions) {
  for (let count = 0; count < DUELS; count++) {
    const subscription = world.dice.pick(subscriptions);
    await new Duel(
      world,
      subscription,
      world.dice.chance(subscription.isOrdered ? 0.8 : 0.1) ? `d${count}` : '',
    ).fight();
  }
}
