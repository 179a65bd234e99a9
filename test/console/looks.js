import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { expect } from 'vitest';

const AXE = readFileSync(createRequire(import.meta.url).resolve('axe-core/axe.min.js'), 'utf8');

/** Checks the page, or a part of it, with axe. With SCREENSHOTS set to a folder, also saves a picture there. */
export async function audit(page, name, selector = 'html') {
  const { SCREENSHOTS } = process.env;
  if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), fullPage: true });
  if (!(await page.evaluate(() => 'axe' in window))) await page.evaluate(AXE);
  const serious = await page.evaluate(async (selector) => {
    const { violations } = await window.axe.run(selector, { preload: false, resultTypes: ['violations'] });
    return violations
      .filter(({ impact }) => impact === 'serious' || impact === 'critical')
      .flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
  }, selector);
  expect(serious).toEqual([]);
}

/** Audits a part of the page dark and narrow, then light and wide. */
export async function checkLooks(page, selector, name) {
  for (const [theme, width] of Object.entries({ dark: 390, light: 1280 })) {
    await page.setViewportSize({ width, height: 900 });
    await page.evaluate((theme) => document.documentElement.setAttribute('data-theme', theme), theme);
    await audit(page, `${name}-${theme}`, selector);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(width);
  }
}
