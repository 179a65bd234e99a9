// Sizes, lists and files in a config.
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { readConfig } from '../../lib/config/config.js';
import { inlineFiles } from '../../lib/config/files.js';
import { parseBytes } from '../../lib/config/values.js';

const read = (text) => readConfig(parse(text, { schema: 'failsafe' }), 'shop');

test.each([
  ['5000', 5000],
  ['10 MiB', 10 * 2 ** 20],
  ['1.5kib', 1536],
  ['10GiB', 10 * 2 ** 30],
])('%s is a size', (text, bytes) => expect(parseBytes(text)).toBe(bytes));

test.each([
  ['cloudStorageConfig: { maxBytes: 5m }', 'maxBytes: "5m" is not a size'],
  ['cloudStorageConfig: { maxBytes: 10 MB }', 'in 1,000s or in 1,024s. Write 10MiB'],
  ['cloudStorageConfig: { maxBytes: -1 }', 'is not a size'],
  ['messageTransforms: { disabled: true }', 'Expected a list'],
  ['messageTransforms: [{ javascriptUdf: { name: f } }]', 'item 1: javascriptUdf: name: JavaScriptUDF has no such'],
])('%s is refused', (setting, message) => {
  expect(() => read(`subscriptions: [{ name: archive, ${setting} }]`)).toThrow(message);
});

test('code and definitions come from the files that a config names', () => {
  const document = parse(`
    schemas: [{ name: order, definitionFile: order.avsc }]
    topics: [{ name: orders, messageTransforms: [{ javascriptUdf: { functionName: f, codeFile: f.js }, disabled: yes }] }]
    subscriptions: [{ name: billing, message_transforms: [{ javascript_udf: { function_name: g, codeFile: g.js } }] }]`);
  inlineFiles(document, (path) => `in ${path}`);
  const { schemas, topics, subscriptions } = readConfig(document, 'shop');
  expect(schemas[0].settings.definition).toBe('in order.avsc');
  expect([...topics, ...subscriptions].flatMap(({ settings }) => settings.messageTransforms)).toMatchObject([
    { disabled: true, transform: { value: { code: 'in f.js' } } },
    { disabled: false, transform: { value: { code: 'in g.js' } } },
  ]);
});
