// Bundles the web console with its libraries, so that it loads nothing from elsewhere.
import { rmSync } from 'node:fs';
import { build } from 'esbuild';

rmSync('dist/console', { recursive: true, force: true });
await build({
  entryPoints: {
    index: 'lib/console/index.html',
    icon: 'lib/console/icon.svg',
    console: 'lib/console/main.tsx',
    styles: 'lib/console/styles/index.css',
  },
  outdir: 'dist/console',
  loader: { '.html': 'copy', '.svg': 'copy' },
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2022',
});
