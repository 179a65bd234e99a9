import { hash } from 'node:crypto';

/** Numbers in [0, 1) that depend only on the seed. */
export function seededRandom(seed) {
  let count = 0;
  return () => hash('md5', `${seed} ${count++}`, 'buffer').readUInt32BE() / 2 ** 32;
}

/** The same, by Marsaglia's xorshift128, for a caller that draws millions. */
export function quickRandom(seed) {
  const digest = hash('md5', String(seed), 'buffer');
  let [a, b, c, d] = [0, 4, 8, 12].map((offset) => digest.readInt32BE(offset));
  return () => {
    const mixed = a ^ (a << 11);
    a = b;
    b = c;
    c = d;
    d ^= (d >>> 19) ^ mixed ^ (mixed >>> 8);
    return (d >>> 0) / 2 ** 32;
  };
}
