import { rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

/** Runs a program that imports the TypeScript source, which Node 20 cannot do, by bundling it first. */
export async function launch(entryPoint, plugins) {
  Object.assign(process.env, {
    METADATA_SERVER_DETECTION: 'none',
    AWS_EC2_METADATA_DISABLED: 'true',
    AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
  });
  const bundle = new URL(`../../node_modules/.cache/launched-${process.pid}.mjs`, import.meta.url);
  await build({
    entryPoints: [entryPoint],
    outfile: fileURLToPath(bundle),
    bundle: true,
    platform: 'node',
    format: 'esm',
    packages: 'external',
    plugins,
  });
  process.on('exit', () => rmSync(bundle));
  await import(bundle);
}
