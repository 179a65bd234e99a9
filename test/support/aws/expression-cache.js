// dynalite parses every expression afresh, which takes longer than the write that it guards. Pombo's expressions have
// a few dozen shapes, so each shape is parsed once, and each call's names and values are put into a copy.
import { LRUCache } from 'lru-cache';

/** Whether the expression's validity depends on its values, and not only on the values' types. */
function isJudgedByValue(text, { attrVals, compare }) {
  const [, ...slots] = /BETWEEN (:\w+) AND (:\w+)$/.exec(text) ?? [];
  const [lower, upper] = slots.map((slot) => attrVals?.[slot]);
  const endsInSoundRange = lower?.N && upper?.N && !compare('GT', lower, upper);
  return /between|attribute_type/i.test(endsInSoundRange ? text.slice(0, text.lastIndexOf('BETWEEN')) : text);
}

function copyWith(node, replacements) {
  const replacement = replacements.get(node);
  if (replacement !== undefined) return replacement;
  if (typeof node !== 'object' || node === null) return node;
  if (Array.isArray(node)) return node.map((child) => copyWith(child, replacements));
  const copy = Object.getPrototypeOf(node) ? {} : Object.create(null);
  for (const key in node) copy[replacements.get(key) ?? key] = copyWith(node[key], replacements);
  return copy;
}

export function cacheShapes(parser) {
  const { parse } = parser;
  const shapes = new LRUCache({ max: 500 });
  parser.parse = (text, { context }) => {
    const { attrNames = {}, attrVals = {} } = context;
    const [nameSlots, valueSlots] = [text.match(/#\w+/g) ?? [], text.match(/:\w+/g) ?? []];
    const names = nameSlots.map((slot) => attrNames[slot]);
    const values = valueSlots.map((slot) => attrVals[slot]);
    if (isJudgedByValue(text, context) || ![...names, ...values].every(Boolean)) return parse(text, { context });

    // Equal names share an alias, so that paths which overlap are still refused.
    const aliases = names.map((name) => `#${names.indexOf(name)}`);
    const types = values.map((value) => Object.keys(value ?? {})[0] ?? '');
    const key = [text, context.isKeyCondition, aliases, types].join('\n');
    let shape = shapes.get(key);
    if (!shape) {
      const standIns = Object.fromEntries(valueSlots.map((slot, index) => [slot, { [String(types[index])]: '' }]));
      const aliased = Object.fromEntries(nameSlots.map((slot, index) => [slot, String(aliases[index])]));
      const tree = parse(text, {
        context: { ...context, attrNames: aliased, attrVals: standIns, compare: () => false },
      });
      if (typeof tree === 'string') return parse(text, { context });
      shape = { tree, standIns: valueSlots.map((slot) => standIns[slot] ?? {}) };
      shapes.set(key, shape);
    }
    for (const slot of nameSlots) delete context.unusedAttrNames[slot];
    for (const slot of valueSlots) delete context.unusedAttrVals[slot];
    const replacements = new Map(aliases.map((alias, index) => [alias, names[index]]));
    shape.standIns.forEach((standIn, index) => void replacements.set(standIn, values[index]));
    return copyWith(shape.tree, replacements);
  };
}
