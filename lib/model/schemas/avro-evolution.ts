// Avro's schema resolution: whether all that one schema can write, another can read.
import { type AvroType, nameOf, unqualified } from './avro-types.js';
import { deeper, fail, within } from './mismatch.js';

const PROMOTIONS: Partial<Record<AvroType['kind'], string[]>> = {
  int: ['long', 'float', 'double'],
  long: ['float', 'double'],
  float: ['double'],
  string: ['bytes'],
  bytes: ['string'],
};

function isSameType(reader: AvroType, writer: AvroType): boolean {
  if (!('name' in reader) || !('name' in writer)) return reader.kind === writer.kind;
  return (
    reader.kind === writer.kind && [reader.name, ...reader.aliases].map(unqualified).includes(unqualified(writer.name))
  );
}

const isPromotion = (reader: AvroType, writer: AvroType) => PROMOTIONS[writer.kind]?.includes(reader.kind) ?? false;

class Resolution {
  /** Pairs of records that have been compared, or are being. This is what ends recursive types. */
  readonly #seen = new Map<AvroType, Set<AvroType>>();

  check(reader: AvroType, writer: AvroType, depth: number): void {
    if (writer.kind === 'union') {
      for (const branch of writer.branches) this.check(reader, branch, depth);
      return;
    }
    const options = reader.kind === 'union' ? reader.branches : [reader];
    const match =
      options.find((one) => one.kind === writer.kind && nameOf(one) === nameOf(writer)) ??
      options.find((one) => isSameType(one, writer)) ??
      options.find((one) => isPromotion(one, writer)) ??
      fail(`${nameOf(writer)} cannot be read as ${options.map(nameOf).join(' or ')}`);
    this.#checkContents(match, writer, deeper(depth));
  }

  #checkContents(reader: AvroType, writer: AvroType, depth: number): void {
    if (reader.decimal && writer.decimal && reader.decimal !== writer.decimal)
      fail(`${writer.decimal} cannot be read as ${reader.decimal}`);
    if ('inner' in reader && 'inner' in writer) this.check(reader.inner, writer.inner, depth);
    if (reader.kind === 'fixed' && writer.kind === 'fixed' && reader.size !== writer.size)
      fail(`the size of ${reader.name} differs`);
    if (reader.kind === 'enum' && writer.kind === 'enum' && !reader.hasDefault) {
      const unknown = [...writer.symbols].find((symbol) => !reader.symbols.has(symbol));
      if (unknown) fail(`only one revision has the symbol ${unknown}, and the other's enum has no default`);
    }
    if (reader.kind !== 'record' || writer.kind !== 'record') return;
    const seen = this.#seen.get(reader) ?? new Set();
    if (seen.has(writer)) return;
    this.#seen.set(reader, seen.add(writer));
    for (const { name, aliases, type, hasDefault } of reader.fields.values()) {
      const written = [name, ...aliases].map((one) => writer.fields.get(one)).find(Boolean);
      within(name, () => {
        if (written) this.check(type, written.type, depth);
        else if (!hasDefault) fail('a field that only one revision has needs a default');
      });
    }
  }
}

export function checkAvroEvolution(previous: AvroType, next: AvroType): void {
  new Resolution().check(next, previous, 0);
  new Resolution().check(previous, next, 0);
}
