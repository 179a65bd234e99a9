import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, expect } from 'vitest';
import { Client, clientOptions } from '../support/google.js';
import { deploy } from './deployment.js';
import { synthesize } from './template.js';

/** Gives each test a fresh deployment of the app, and fails it on any denied AWS call or logged fault. */
export function deployForEachTest(onDeployed, app) {
  let folder;
  let template;
  let deployment;
  let pombo;
  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'pombo-stack-'));
    template = synthesize(folder, app);
  });
  afterAll(() => rmSync(folder, { recursive: true }));
  beforeEach(async () => {
    deployment = await deploy(template, folder);
    pombo = new Client(clientOptions(deployment.adminProxy.port, 'rest'), { retry: false });
    const roleOf = (name) => deployment.stack.ofType('AWS::IAM::Role').find(({ id }) => id.startsWith(name)).id;
    onDeployed({ deployment, pombo, roleOf, actingAs: (name) => ({ env: deployment.environmentFor(roleOf(name)) }) });
  });
  afterEach(async () => {
    await pombo.close();
    await deployment.close();
    expect(deployment.denied).toEqual([]);
    expect(deployment.logLines.filter((line) => /"(ERROR|WARN)"/.test(line))).toEqual([]);
  });
}
