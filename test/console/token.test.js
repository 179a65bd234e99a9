import { once } from 'node:events';
import { createServer } from 'node:http';
import { describe, expect, onTestFinished, test } from 'vitest';
import { send } from '../support/http.js';
import { runPombo, spawnServer, temporaryFolder } from '../support/process.js';
import { checkLooks } from './looks.js';
import { isLeftOut, useBrowser } from './visiting.js';

const TOPIC = '/v1/projects/test/topics/orders';

async function startConsole() {
  const folder = temporaryFolder();
  const { url } = await spawnServer(['--require-auth', '--data-dir', folder]);
  const proxy = runPombo(['console', '--port', '0', '--endpoint', url, '--credentials', `${folder}/owner-key.json`]);
  const [link, origin, token] = await proxy.printed(/(http:\S+)\/#token=(\S+)(?=\n)/);
  return { link, origin, token };
}

/** Another program on the same host, whose page links to the console. */
async function startNeighbour(link) {
  const received = [];
  const server = createServer(({ url, headers }, response) => {
    received.push({ url, ...headers });
    response.writeHead(200, { 'content-type': 'text/html' }).end(`<a href="${link}">Console</a>`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { port: server.address().port, received };
}

test('`pombo console` forwards nothing without the token in its header', async () => {
  const { origin, token } = await startConsole();
  const good = { 'x-pombo-console-token': token };
  const bad = [{}, { 'x-pombo-console-token': `${token}x` }, { ...good, origin: 'http://127.0.0.1:1' }];
  for (const headers of bad) expect((await send(origin, 'PUT', TOPIC, {}, headers)).status).toBe(403);
  expect((await send(origin, 'GET', `/console.json?token=${token}`)).status).toBe(403);
  expect((await send(origin, 'GET', TOPIC, undefined, good)).status).toBe(404);
});

describe.skipIf(isLeftOut)('the token of `pombo console`, in Chromium', () => {
  const { newContext } = useBrowser();
  const isIn = (page) => page.getByRole('button', { name: 'Create topic' }).first().waitFor();

  test('works from a link on another site, after a reload and in a new tab, and reaches no other port', async () => {
    const { link, origin, token } = await startConsole();
    const { port, received } = await startNeighbour(link);
    const context = await newContext();
    const page = await context.newPage();
    await page.goto(`http://localhost:${port}`);
    await page.getByRole('link').click();
    await isIn(page);
    expect(page.url()).toBe(`${origin}/#/projects/test`);
    await page.reload();
    await isIn(page);

    const tab = await context.newPage();
    await tab.goto(`${origin}/#token=stale`);
    await isIn(tab);
    await tab.evaluate((url) => location.assign(url), `http://127.0.0.1:${port}/later`);
    await tab.getByRole('link', { name: 'Console' }).waitFor();
    expect(await tab.evaluate(() => localStorage.length + sessionStorage.length)).toBe(0);
    expect(received.map(({ url }) => url)).toContain('/later');
    expect(JSON.stringify(received)).not.toContain(token);
    expect(await context.cookies()).toEqual([]);
  });

  test('a page without it says what to do, and the link works when pasted there', async () => {
    const { link, origin } = await startConsole();
    const page = await (await newContext()).newPage();
    await page.goto(`${origin}/#/projects/test/topics`);
    await page.getByRole('heading', { name: 'Open the console from its link' }).waitFor();
    await checkLooks(page, 'main', 'entrance');
    await page.goto(link);
    await isIn(page);
    expect(page.url()).not.toContain('token');
  });
});
