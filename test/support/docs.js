import { readFileSync } from 'node:fs';

/** The first code block of a language under a heading of a page. */
export function example(page, heading, language = 'js') {
  const text = readFileSync(page, 'utf8');
  const start = text.indexOf(`# ${heading}\n`);
  if (start < 0) throw new Error(`${page} has no heading "${heading}".`);
  return new RegExp(`\`\`\`${language}\n(.*?)\`\`\``, 's').exec(text.slice(start))[1];
}
