// Builds a method's request message from the three places that REST spreads it over: path, query and body.
import {
  type DescField,
  type DescMessage,
  fromJson,
  type JsonObject,
  type JsonValue,
  type Message,
  ScalarType,
} from '@bufbuild/protobuf';
import { type ReflectMessage, reflect } from '@bufbuild/protobuf/reflect';
import { FieldMaskSchema } from '@bufbuild/protobuf/wkt';
import { invalidArgument, quote } from '../model/errors.js';
import { invalidJson, isJsonObject } from './rest-body.js';
import type { Route } from './rest-routes.js';

/** Google's front end takes these on any method. They are hints, or meant for services that Pombo does not have. */
const SYSTEM_PARAMETERS =
  /^(\$.*|alt|prettyPrint|fields|key|quotaUser|userProject|options\.requested_?[pP]olicy_?[vV]ersion)$/;

const findField = (schema: DescMessage, name: string) =>
  schema.fields.find((field) => field.name === name || field.jsonName === name);

function addQuery(schema: DescMessage, json: JsonObject, query: URLSearchParams): void {
  for (const name of new Set(query.keys())) {
    if (SYSTEM_PARAMETERS.test(name)) continue;
    const field = findField(schema, name);
    if (!field) throw invalidArgument(`Unknown query parameter "${quote(name)}": ${schema.name} has no such field.`);
    const values = query.getAll(name);
    const text = values.join(',');
    const inBody = json[field.name] ?? json[field.jsonName] ?? text;
    if (inBody !== text)
      throw invalidArgument(`${field.jsonName} is given twice, with different values. Give it once.`);
    delete json[field.name];
    if (text !== '') json[field.jsonName] = fromQueryText(field, text, values);
  }
}

function fromQueryText(field: DescField, text: string, values: string[]): JsonValue {
  if (field.fieldKind === 'list') return values;
  if (field.fieldKind === 'enum' && /^\d+$/.test(text)) return Number(text);
  if (field.scalar === ScalarType.BOOL && /^(true|false)$/i.test(text)) return text.toLowerCase() === 'true';
  return text;
}

/** The JSON mapping allows only camelCase in a mask, but Google takes snake_case too, and its Node client sends it. */
function normalizeMask(mask: JsonValue): JsonValue {
  const paths = isJsonObject(mask) && Array.isArray(mask.paths) ? mask.paths.join(',') : mask;
  if (typeof paths !== 'string') return mask;
  return paths.replace(/\s/g, '').replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase());
}

/** Evens out where the library's JSON mapping is stricter, or laxer, than callers expect. */
function normalize(schema: DescMessage, json: JsonValue): void {
  if (!isJsonObject(json)) return;
  for (const [key, value] of Object.entries(json)) {
    const field = findField(schema, key);
    if (field?.fieldKind === 'map' && isJsonObject(value)) {
      json[key] = Object.fromEntries(Object.entries(value).filter(([, inner]) => inner !== null));
    } else if (field?.message?.typeName === FieldMaskSchema.typeName) {
      json[key] = normalizeMask(value);
    } else if (field?.message) {
      for (const inner of Array.isArray(value) ? value : [value]) normalize(field.message, inner);
    } else if (field?.scalar === ScalarType.BYTES && typeof value === 'string' && /[ \t]|=[\w+/-]/.test(value.trim())) {
      // The decoder would skip these, and turn plain text into other bytes.
      throw invalidJson(`${schema.name}.${key} must be base64, which has no spaces and "=" only at its end.`);
    }
  }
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
  addQuery(schema, json, query);
  normalize(schema, json);
  let request: Message;
  try {
    request = fromJson(schema, json);
  } catch (error) {
    throw invalidJson((error as Error).message);
  }
  setName(reflect(schema, request), route.nameField.split('.'), name);
  return request;
}
