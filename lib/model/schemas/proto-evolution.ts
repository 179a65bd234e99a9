import { deeper, fail, within } from './mismatch.js';
import type { ProtoField, ProtoMessage, ProtoType } from './proto-types.js';

const shortName = ({ name }: ProtoType) => name.slice(name.lastIndexOf('.') + 1);

function declaration({ name, number, label, type, keyType, oneof }: ProtoField): string {
  const typeName = type.kind === 'scalar' ? type.name : `${type.kind} ${shortName(type)}`;
  return `${keyType ? `map<${keyType.name}, ${typeName}>` : `${label} ${typeName}`} ${name} = ${number}${oneof ? ` in ${oneof}` : ''}`;
}

/** A revision may add and remove fields that are not required, and the values of an enum. It may edit neither. */
export function checkProtoEvolution(
  previous: ProtoMessage,
  next: ProtoMessage,
  seen = new Map<ProtoType, Set<ProtoType>>(),
  depth = 0,
): void {
  const compared = seen.get(previous) ?? new Set();
  if (compared.has(next)) return;
  seen.set(previous, compared.add(next));
  for (const field of next.required) {
    if (!previous.fields.has(field.number)) within(field.name, () => fail('a required field cannot be added'));
  }
  for (const before of previous.fields.values()) {
    within(before.name, () => {
      const after = next.fields.get(before.number) ?? next.fieldsByName.get(before.name);
      if (!after) return before.label === 'required' ? fail('a required field cannot be removed') : undefined;
      if (declaration(before) !== declaration(after))
        fail(`"${declaration(before)}" cannot become "${declaration(after)}"`);
      if (before.jsonName !== after.jsonName) fail('its JSON name cannot change');
      const [was, is] = [before.type, after.type];
      if (was.kind === 'message' && is.kind === 'message') checkProtoEvolution(was, is, seen, deeper(depth));
      if (was.kind !== 'enum' || is.kind !== 'enum') return;
      for (const [name, number] of was.values) {
        if (is.values.has(name) ? is.values.get(name) !== number : is.numbers.has(number))
          fail(`the value ${name} cannot be renumbered or renamed`);
      }
    });
  }
}
