import type { AttributeValue } from '@aws-sdk/client-dynamodb';
import { convertToAttr } from '@aws-sdk/util-dynamodb';

class Placeholders {
  readonly names: Record<string, string> = {};
  readonly values: Record<string, AttributeValue> = {};
  #count = 0;

  name(attribute: string): string {
    const placeholder = `#${this.#count++}`;
    this.names[placeholder] = attribute;
    return placeholder;
  }

  value(value: unknown): string {
    const placeholder = `:${this.#count++}`;
    this.values[placeholder] = convertToAttr(value, { removeUndefinedValues: true });
    return placeholder;
  }
}

/** A DynamoDB expression whose names and values all travel as placeholders. */
export class Expression {
  readonly render: (placeholders: Placeholders) => string;

  constructor(render: (placeholders: Placeholders) => string) {
    this.render = render;
  }
}

/** In the template, `#word` is an attribute, and anything interpolated is a value or another expression. */
export function expr(texts: TemplateStringsArray, ...parts: unknown[]): Expression {
  return new Expression((placeholders) =>
    texts.reduce((rendered, text, position) => {
      const part = parts[position - 1];
      for (const [placeholder] of text.matchAll(/#\w+/g)) placeholders.names[placeholder] = placeholder.slice(1);
      if (position === 0) return text;
      return rendered + (part instanceof Expression ? part.render(placeholders) : placeholders.value(part)) + text;
    }, ''),
  );
}

/** An attribute whose name is only known at run time. */
export const attribute = (name: string) => new Expression((placeholders) => placeholders.name(name));

const join = (parts: readonly Expression[], separator: string) =>
  new Expression((placeholders) => parts.map((part) => part.render(placeholders)).join(separator));

export const allOf = (...conditions: Expression[]) => join(conditions, ' AND ');

export const ITEM_EXISTS = expr`attribute_exists(#pk)`;
export const ITEM_IS_NEW = expr`attribute_not_exists(#pk)`;

/** Adding to anything else is an error, where this is only a failed condition. */
export const canCountUp = (name: string) =>
  expr`(attribute_not_exists(${attribute(name)}) OR ${attribute(name)} BETWEEN ${0} AND ${Number.MAX_SAFE_INTEGER})`;

export interface Changes {
  set?: Expression[];
  remove?: Expression[];
  add?: Expression[];
  /** Of members of a set. */
  drop?: Expression[];
}

export function updateExpression({ set = [], remove = [], add = [], drop = [] }: Changes): Expression {
  const clauses = [
    set.length > 0 && expr`SET ${join(set, ', ')}`,
    remove.length > 0 && expr`REMOVE ${join(remove, ', ')}`,
    add.length > 0 && expr`ADD ${join(add, ', ')}`,
    drop.length > 0 && expr`DELETE ${join(drop, ', ')}`,
  ];
  return join(
    clauses.filter((clause) => clause !== false),
    ' ',
  );
}

/** Turns named expressions into the parameters of one request. */
export function renderExpressions<Name extends string>(expressions: Record<Name, Expression | undefined>) {
  const placeholders = new Placeholders();
  const texts = Object.entries<Expression | undefined>(expressions).map(([name, e]) => [name, e?.render(placeholders)]);
  const unlessEmpty = <Value extends object>(map: Value) => (Object.keys(map).length > 0 ? map : undefined);
  return {
    ...(Object.fromEntries(texts) as Record<Name, string | undefined>),
    ExpressionAttributeNames: unlessEmpty(placeholders.names),
    ExpressionAttributeValues: unlessEmpty(placeholders.values),
  };
}
