// Node 20 cannot import the TypeScript source, so the simulation is bundled with it first.
import { rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const bundle = new URL(`../../node_modules/.cache/simulation-${process.pid}.mjs`, import.meta.url);
await build({
  entryPoints: [fileURLToPath(new URL('main.js', import.meta.url))],
  outfile: fileURLToPath(bundle),
  bundle: true,
  platform: 'node',
  format: 'esm',
  packages: 'external',
});
process.on('exit', () => rmSync(bundle));
await import(bundle);
