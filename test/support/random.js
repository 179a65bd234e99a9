import { createHash } from 'node:crypto';

/** Numbers in [0, 1) that depend only on the seed. */
export function seededRandom(seed) {
  let count = 0;
  return () => createHash('md5').update(`${seed} ${count++}`).digest().readUInt32BE() / 2 ** 32;
}
