// The tests' model of a deployment, as a server: it polls the queues, and keeps a bucket's files in a folder.
import { mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { deploy } from '../../stack/deployment.js';

const [assembly, folder, bucket] = process.argv.slice(2);
const template = JSON.parse(readFileSync(join(assembly, 'Pombo.template.json'), 'utf8'));
const pushRole = Object.keys(template.Resources).find((id) => /^PomboPushRole[0-9A-F]+$/.test(id));
const Statement = [{ Effect: 'Allow', Action: 's3:PutObject', Resource: `arn:aws:s3:::${bucket}/*` }];
template.Resources.Export = {
  Type: 'AWS::IAM::Policy',
  Properties: { Roles: [pushRole], PolicyDocument: { Statement } },
};

const deployment = await deploy(template, assembly);
deployment.s3.serve = async (request, response, authorize) => {
  const path = decodeURIComponent(request.url.split('?')[0]);
  if (!authorize({ action: 's3:PutObject', resource: `arn:aws:s3:::${path.slice(1)}` }))
    return response.writeHead(403).end();
  const file = join(folder, 'buckets', path);
  const bytes = await buffer(request);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(`${file}.part`, bytes);
  renameSync(`${file}.part`, file);
  response.end();
};
console.log(deployment.adminProxy.url);
for (;;) {
  await deployment.runQueues();
  deployment.allowed.length = 0;
  await sleep(50);
}
