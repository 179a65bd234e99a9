import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const FLAGS = [
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--no-first-run',
  '--disable-quic',
  '--disable-gpu',
];

const onPath = (name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name));

/** The headless shell is Chromium without its own interface, and is quicker. */
const candidates = process.env.CHROMIUM
  ? [process.env.CHROMIUM]
  : ['chromium-headless-shell', 'chromium'].flatMap(onPath);

export const executablePath = candidates.find(existsSync);

export function launchBrowser() {
  if (!executablePath) throw new Error('CI needs Chromium. Install it, or set CHROMIUM to its path.');
  return chromium.launch({ executablePath, args: FLAGS });
}

/** A page, shorthands for using it, and `problems`, which collects its errors, alerts and CSP violations. */
export async function openPage(browser, url) {
  const page = await browser.newPage();
  page.setDefaultTimeout(15_000);
  const problems = [];
  page.on('pageerror', (error) => problems.push(error.message));
  await page.exposeFunction('reportProblem', (problem) => problems.push(problem));
  await page.addInitScript(() => {
    window.alert = (text) => window.reportProblem(`A script ran: ${text}`);
    addEventListener('securitypolicyviolation', (event) => window.reportProblem(`CSP: ${event.violatedDirective}`));
  });
  const response = await page.goto(url);
  const dialog = page.getByRole('dialog');
  const press = (name, scope = page) => scope.getByRole('button', { name, exact: true }).click();
  async function fill(fields) {
    for (const [label, value] of Object.entries(fields)) {
      const field = dialog.getByLabel(label, { exact: true });
      if (typeof value === 'boolean') await field.setChecked(value);
      else if (await field.evaluate(({ tagName }) => tagName === 'SELECT')) await field.selectOption(value);
      else await field.fill(value);
    }
  }
  return {
    dialog,
    fill,
    page,
    response,
    problems,
    press,
    see: (text) => page.getByText(text).first().waitFor(),
    openTab: (name) => page.getByRole('link', { name, exact: true }).last().click(),
    /** Opens a dialog, fills in its fields by label, and confirms it. */
    async submit(opener, action, fields = {}) {
      await press(opener);
      await fill(fields);
      await press(action, dialog);
      await page.locator('dialog').waitFor({ state: 'detached' });
    },
  };
}
