// Bundles each Lambda function ahead of time, so that the construct needs neither esbuild nor Docker.
import { chmodSync, readdirSync, rmSync } from 'node:fs';
import { build } from 'esbuild';

const names = readdirSync('functions')
  .filter((file) => file.endsWith('.ts'))
  .map((file) => file.slice(0, -'.ts'.length));

rmSync('dist/bundles', { recursive: true, force: true });
await Promise.all(
  names.map((name) =>
    build({
      entryPoints: { index: `functions/${name}.ts` },
      outdir: `dist/bundles/${name}`,
      outExtension: { '.js': '.mjs' },
      bundle: true,
      splitting: true,
      format: 'esm',
      platform: 'node',
      target: 'node20',
      mainFields: ['module', 'main'],
      minifySyntax: true,
      minifyWhitespace: true,
      // Bundled CommonJS packages still require Node's own modules.
      banner: {
        js: "import{createRequire as makeRequire}from'node:module';const require=makeRequire(import.meta.url);",
      },
    }),
  ),
);
chmodSync('dist/lib/cli/main.js', 0o755);
