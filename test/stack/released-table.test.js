// The table that the release of format 2 wrote, served by today's bundled functions under their IAM policies.
import { beforeEach, expect, test } from 'vitest';
import { readTable, readWritten, testFixture } from '../fixtures/checks.js';
import { send } from '../support/http.js';
import { startWebhook } from '../support/webhook.js';
import { deployForEachTest } from './fixture.js';

const { items } = readTable('table-2');
const written = readWritten('table-2');

let deployment;
let pombo;
let host;
deployForEachTest((deployed) => {
  ({ deployment, pombo } = deployed);
}, 'test/stack/user-app.js');

beforeEach(async () => {
  // The stored port may be anyone's by now. It is changed in the item, so that no new code has rewritten the record.
  const webhook = await startWebhook();
  const redirected = JSON.parse(JSON.stringify(items).replaceAll(written.pushEndpoint, webhook.url));
  for (const item of redirected) await deployment.put(item);
  deployment.advance(written.atMs - Date.now());
  host = {
    pombo,
    written: { ...written, pushEndpoint: webhook.url },
    advance: deployment.advance,
    sweep: deployment.runSchedules,
    items: deployment.items,
    async pushEverything() {
      await deployment.runSchedules();
      return webhook.requests.map(({ text, json }) => [text, json.message.messageId]);
    },
  };
});

testFixture(() => host);

test('a subscription from before acks were recorded is not suspected of losing messages', async () => {
  await pombo.seekToTime('typed', written.atMs);
  const { body } = await send(deployment.adminProxy.url, 'GET', `/v1/${pombo.subscription('typed')}:stats`);
  expect(body.health.findings).toMatchObject([{ code: 'CAUGHT_UP' }]);
});

test('the subscriptions keep the shards that they grew, and have messages outside the first', async () => {
  for (const [id, indexShards] of Object.entries({ plain: 4, ordered: 8, once: 4, pushed: 2 })) {
    const { body } = await send(deployment.adminProxy.url, 'GET', `/v1/${pombo.subscription(id)}:stats`);
    expect(body.indexShards).toBe(indexShards);
    const backlogId = items.find(({ pk, sk }) => pk.S.endsWith('/subscriptions') && sk.S === id).backlogId.S;
    expect(items.map(({ dueShard }) => dueShard?.S)).toContainEqual(expect.stringMatching(`^${backlogId}#[1-9]`));
  }
});
