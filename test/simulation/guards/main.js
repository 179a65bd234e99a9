// Removes each guard in turn, and reports what notices.
import { spawnSync } from 'node:child_process';
import { Command } from 'commander';
import { wholeNumber } from '../../support/flags.js';
import { simulate, warmUp } from '../run.js';
import { NAMED_TESTS } from './named-tests.js';
import { GUARDS } from './removal.js';

const LEAST_SHARE_SIMULATED = 0.9;

const { seeds, only } = new Command('guards')
  .option('--seeds <number>', 'how many seeds a guard may take', wholeNumber, 500)
  .option('--only <pattern>', 'the guards whose names match')
  .parse()
  .opts();

const chosen = GUARDS.map(({ name }) => name).filter((name) => new RegExp(only ?? '').test(name));
const uncaught = new Set(chosen);

/** The first promise that the seed breaks without those guards. */
async function findingWithout(names, seed) {
  globalThis.removedGuards = new Set(names);
  return (await simulate(seed, { stopsAtFlaw: true })).broken[0]?.split('\n')[0];
}

/** Most seeds catch nothing, so guards are removed together first, and in ever smaller groups only if that fails. */
async function* caughtAmong(names, seed) {
  const finding = names.length > 0 && (await findingWithout(names, seed));
  if (!finding) return;
  if (names.length === 1) return yield [names[0], finding];
  for (const parity of [0, 1])
    yield* caughtAmong(
      names.filter((_, index) => index % 2 === parity),
      seed,
    );
}

function testCatches(name) {
  const [file, title] = NAMED_TESTS[name];
  const command = [
    'vitest',
    'run',
    '--config',
    'test/simulation/guards/vitest.config.js',
    '--root',
    '.',
    file,
    '-t',
    title,
  ];
  const outcomeWithout = (REMOVED_GUARD) =>
    /Tests.*?\d+ (failed|passed)/.exec(
      spawnSync('npx', command, { env: { ...process.env, REMOVED_GUARD } }).stdout,
    )?.[1];
  return outcomeWithout(name) === 'failed' && outcomeWithout('nothing') === 'passed';
}

async function hunt(names) {
  const left = () => names.filter((name) => uncaught.has(name));
  for (let seed = 1; seed <= seeds && left().length > 0; seed++) {
    let isSound;
    for await (const [name, finding] of caughtAmong(left(), seed)) {
      isSound ??= !(await findingWithout([], seed));
      if (!isSound) throw new Error(`Seed ${seed} fails with every guard in place.`);
      uncaught.delete(name);
      console.log(`${name}: seed ${seed}, ${finding}`);
    }
  }
}

await warmUp();
if (chosen.length > 1) await hunt(chosen);
// Removing one guard changes a run, which can then miss the race that would have caught another.
for (const name of chosen) if (!(name in NAMED_TESTS)) await hunt([name]);
const simulated = chosen.length - uncaught.size;
for (const name of uncaught) {
  const isTested = name in NAMED_TESTS && testCatches(name);
  console.log(`${name}: ${isTested ? `the test "${NAMED_TESTS[name][1]}"` : 'NOT CAUGHT'}`);
  if (isTested) uncaught.delete(name);
}
console.log(`Of ${chosen.length} guards, the simulation caught ${simulated}, and nothing caught ${uncaught.size}.`);
process.exitCode = Number(uncaught.size > 0 || (!only && simulated < LEAST_SHARE_SIMULATED * chosen.length));
