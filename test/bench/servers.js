// The servers under test, each in a process of its own.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

/** The `pombo` command of a checkout, or undefined if the folder is none or has not been built. */
export function programOf(checkout) {
  const manifest = join(checkout, 'package.json');
  const path = existsSync(manifest) && JSON.parse(readFileSync(manifest, 'utf8')).bin?.pombo;
  return path && existsSync(join(checkout, path)) ? join(checkout, path) : undefined;
}
const TICKS_A_SECOND = Number(execFileSync('getconf', ['CLK_TCK']));

const running = new Set();
const scratch = mkdtempSync(join(tmpdir(), 'pombo-bench-'));
process.on('exit', () => {
  for (const child of running) child.kill('SIGKILL');
  rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
});
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(1));

function memoryMb(pid, field) {
  const [, kilobytes] = new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'));
  return Number(kilobytes) / 1024;
}

/** User and system time, of all threads. */
function cpuSeconds(pid) {
  // Fields are counted from after the program's name, which may hold spaces.
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ');
  const [userTicks, systemTicks] = fields.slice(11, 13).map(Number);
  return (userTicks + systemTicks) / TICKS_A_SECOND;
}

/** Resolves once the program has printed its address. */
export async function launch(args, cwd = '.') {
  const startMs = performance.now();
  const child = spawn(process.execPath, args, { cwd, stdio: ['ignore', 'pipe', 'inherit'] });
  const exited = once(child, 'exit');
  running.add(child);
  const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), exited]);
  const address = /127\.0\.0\.1:\d+/.exec(line)?.[0];
  if (!address) throw new Error(`${args.join(' ')} did not start in ${cwd}.`);
  return {
    address,
    readyMs: performance.now() - startMs,
    residentMb: () => memoryMb(child.pid, 'VmRSS'),
    peakResidentMb: () => memoryMb(child.pid, 'VmHWM'),
    anonymousMb: () => memoryMb(child.pid, 'RssAnon'),
    cpuSeconds: () => cpuSeconds(child.pid),
    async cpuSecondsFor(work) {
      const startSeconds = cpuSeconds(child.pid);
      await work();
      return cpuSeconds(child.pid) - startSeconds;
    },
    async stop() {
      child.kill('SIGTERM');
      await exited;
      running.delete(child);
    },
  };
}

export const newFolder = () => mkdtempSync(join(scratch, 'folder-'));

/** This checkout, and then the peer if it is one. */
export const checkouts = (peer) => ['.', ...(peer?.checkout ? [peer.checkout] : [])];

export const onDisk = (folder = newFolder()) => ['--data-dir', folder];

export const startPombo = (checkout, storageFlags = onDisk(), nodeFlags = []) =>
  launch([...nodeFlags, programOf(checkout ?? '.'), 'serve', '--port', '0', ...storageFlags], checkout);
export const startCeiling = () => launch(['test/bench/ceiling-server.js']);
export const startFauxqs = () => launch(['test/bench/fauxqs-server.js']);

export async function using(start, work) {
  const server = await start();
  try {
    return await work(server);
  } finally {
    await server.stop();
  }
}

/** Has a fresh server of each checkout running at once. */
export function usingPombos([checkout, ...others], work) {
  if (!checkout) return work([]);
  return using(
    () => startPombo(checkout),
    (server) => usingPombos(others, (servers) => work([server, ...servers])),
  );
}
