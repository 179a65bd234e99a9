// What stands behind an interface. Each host has `address`, `folder` for its buckets, and the `processes` to measure.
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { launch, newFolder, onDisk, programOf, startPombo } from '../servers.js';

export const BUCKET = 'archive';

function hostOf(processes, folder) {
  const [front] = processes;
  return {
    /** Where the interface calls, and where set-up does. */
    address: front.address,
    backAddress: processes.at(-1).address,
    folder,
    processes,
    async stop() {
      for (const one of processes) await one.stop();
      rmSync(folder, { recursive: true });
    },
  };
}

export async function served(checkout) {
  const folder = newFolder();
  return hostOf([await startPombo(checkout, onDisk(folder))], folder);
}

export async function proxied(checkout) {
  const { processes, folder, address } = await served(checkout);
  const proxy = await launch([programOf(checkout), 'proxy', '--port', '0', '--endpoint', address], checkout);
  return hostOf([proxy, ...processes], folder);
}

/** The model imports TypeScript, and finds its Lambda runtime beside itself. */
function bundleModel() {
  mkdirSync('node_modules/.cache', { recursive: true });
  const outdir = mkdtempSync(join(process.cwd(), 'node_modules/.cache/grid-'));
  process.on('exit', () => rmSync(outdir, { recursive: true }));
  writeFileSync(join(outdir, 'package.json'), '{"type":"module"}');
  buildSync({
    entryPoints: { model: 'test/bench/grid/stack-server.js', 'lambda-runtime': 'test/stack/lambda-runtime.js' },
    outdir,
    bundle: true,
    platform: 'node',
    format: 'esm',
    packages: 'external',
  });
  return join(outdir, 'model.js');
}

let model;
const assemblies = new Map();

/** The checkout's bundled handlers, in the tests' model of a deployment. */
export async function deployed(checkout) {
  model ??= bundleModel();
  if (!assemblies.has(checkout)) {
    const env = { PATH: process.env.PATH, CDK_OUTDIR: newFolder() };
    execFileSync(process.execPath, ['dist/cdk/app.js'], { cwd: checkout, env, stdio: 'pipe' });
    assemblies.set(checkout, env.CDK_OUTDIR);
  }
  const folder = newFolder();
  return hostOf([await launch([model, assemblies.get(checkout), folder, BUCKET])], folder);
}
