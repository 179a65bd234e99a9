import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { executablePath, launchBrowser, openPage } from './browser.js';
import { audit } from './looks.js';

export const isLeftOut = !executablePath && !process.env.CI;

/** One browser for the enclosing `describe`. What a test opens is closed when it ends. */
export function useBrowser() {
  let browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser?.close());

  async function visit(url) {
    const user = await openPage(browser, url);
    onTestFinished(async () => {
      await user.page.close();
      expect(user.problems).toEqual([]);
    });
    return user;
  }

  return {
    visit,
    async newContext() {
      const context = await browser.newContext();
      onTestFinished(() => context.close());
      return context;
    },
    /** Opens a page of the server's project `test`. */
    async visitProject({ url }, path = '') {
      const addressOf = (path) => `${url}/#/projects/test/${path}`;
      const user = await visit(addressOf(path));
      const { page } = user;
      return {
        ...user,
        go: (to) => page.goto(addressOf(to)),
        confirm: (action) => user.press(action, user.dialog),
        audit: (name) => audit(page, name),
        text: () => page.locator('main').innerText(),
        firstRow: () => page.locator('tbody tr').first().innerText(),
        focused: () => page.evaluate(() => document.activeElement.name || document.activeElement.tagName),
      };
    },
  };
}
