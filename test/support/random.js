import { hash } from 'node:crypto';

/** Numbers in [0, 1) that depend only on the seed. */
export function seededRandom(seed) {
  let count = 0;
  return () => hash('md5', `${seed} ${count++}`, 'buffer').readUInt32BE() / 2 ** 32;
}
