// Builds a method's request message from the three places that REST spreads it over: path, query and body.
import type { DescMessage, JsonObject, Message } from '@bufbuild/protobuf';
import { type ReflectMessage, reflect } from '@bufbuild/protobuf/reflect';
import { invalidArgument, quote } from '../model/errors.js';
import { invalidJson, isJsonObject } from './rest-body.js';
import type { Route } from './rest-routes.js';
import { findField, isMask, normalize } from './rest-spellings.js';
import { fromWireJson } from './wire-json.js';

/** A dotted name, such as `options.requestedPolicyVersion`, reaches into a message. */
function addParameter(schema: DescMessage, json: JsonObject, name: string, values: string[], depth = 0): void {
  const steps = name.split('.');
  const field = findField(schema, steps[depth] ?? '');
  const inner = field?.fieldKind === 'message' ? field.message : undefined;
  const isLast = depth === steps.length - 1;
  if (!field || !(isLast || inner)) {
    throw invalidArgument(`Unknown query parameter "${quote(name)}": ${schema.name} has no such field.`);
  }
  const givenTwice = () => invalidArgument(`${field.jsonName} is given twice, with different values. Give it once.`);
  const inBody = json[field.name] ?? json[field.jsonName];
  delete json[field.name];
  if (inner && !isLast) {
    const part = inBody ?? {};
    if (!isJsonObject(part)) throw givenTwice();
    json[field.jsonName] = part;
    addParameter(inner, part, name, values, depth + 1);
    return;
  }
  const isList = field.fieldKind === 'list';
  const text = (isList ? values : [...new Set(values)]).join(',');
  if (!isList && !isMask(field) && text !== values[0]) throw givenTwice();
  if (inBody != null && (isJsonObject(inBody) || String(inBody) !== text)) throw givenTwice();
  if (text !== '') json[field.jsonName] = isList ? values : text;
}

/** The path names the resource. The body may repeat that name, or its id, but not point elsewhere. */
function setName(message: ReflectMessage, [step = '', ...rest]: string[], name: string): void {
  const field = findField(message.desc, step);
  if (field?.fieldKind === 'message') {
    const inner = message.get(field);
    setName(inner, rest, name);
    message.set(field, inner);
  } else if (field) {
    const given = String(message.get(field));
    if (given !== '' && given !== name && given !== name.slice(name.lastIndexOf('/') + 1)) {
      throw invalidArgument(`The path names ${quote(name)}, but the request's "${field.jsonName}" is ${quote(given)}.`);
    }
    message.set(field, name);
  }
}

export function buildRequest(route: Route, name: string, query: URLSearchParams, body: JsonObject): Message {
  const schema = route.method.rpc.input;
  const json = route.bodyField === '*' || route.bodyField === '' ? body : { [route.bodyField]: body };
  for (const parameter of new Set(query.keys())) addParameter(schema, json, parameter, query.getAll(parameter));
  let request: Message;
  try {
    request = fromWireJson(schema, json, { prepare: (rest) => normalize(schema, rest) });
  } catch (error) {
    throw invalidJson((error as Error).message);
  }
  setName(reflect(schema, request), route.nameField.split('.'), name);
  return request;
}
