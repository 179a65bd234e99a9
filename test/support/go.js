// Google's Go client, as Debian packages it. This is also a global setup of Vitest's, which says when it is missing.
import { execFile, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';

const GOPATH = '/usr/share/gocode';
const NEEDS = "Debian's golang-go and golang-google-cloud-dev";

export function hasGoClient() {
  const isThere = existsSync(`${GOPATH}/src/cloud.google.com/go/pubsub`) && spawnSync('go', ['version']).status === 0;
  if (!isThere && process.env.CI) throw new Error(`CI needs ${NEEDS}, to test Google's Go client.`);
  return isThere;
}

/** Go's own library comes compiled, and other flags would have it compiled again. */
const UNOPTIMISED = ['cloud.google.com', 'github.com', 'go.opencensus.io', 'golang.org', 'google.golang.org'].map(
  (host) => `-gcflags=${host}/...=-N -l -dwarf=false`,
);

/** Downloads nothing. Go keeps the compiled libraries in its own cache, so only a machine's first build is slow. */
export async function buildGo(source, folder) {
  const program = join(folder, 'go-client');
  const env = { ...process.env, GOPATH, GO111MODULE: 'off', CGO_ENABLED: '0', GOGC: 'off' };
  if (!env.HOME) env.GOCACHE ??= join(folder, 'go-cache');
  await promisify(execFile)('go', ['build', ...UNOPTIMISED, '-ldflags=-w', '-o', program, source], { env });
  return program;
}

/** The notice comes once, at the end of the run, where it is seen. Under CI the test file fails instead. */
export default (project) => () => {
  if (project.isRootProject() && !process.env.CI && !hasGoClient())
    console.warn(`Left out: the tests of Google's Go client. They need ${NEEDS}.`);
};
