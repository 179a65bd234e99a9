// Protobuf's JSON, with message data left to Node. The protobuf library converts base64 a character at a time, which is
// many times slower, and takes some 40 bytes of memory for each byte that it encodes.
import { randomUUID } from 'node:crypto';
import {
  type DescMessage,
  fromJson,
  type JsonReadOptions,
  type JsonValue,
  type JsonWriteOptions,
  type Message,
  type MessageShape,
  toJson,
} from '@bufbuild/protobuf';

/** The fields that lead from a type to its messages. */
const WAYS_TO_MESSAGES: Record<string, string[]> = {
  PubsubMessage: [],
  ReceivedMessage: ['message'],
  PeekedMessage: ['message'],
  PublishRequest: ['messages'],
  PullResponse: ['receivedMessages', 'message'],
  LeaseResponse: ['receivedMessages', 'message'],
  PeekResponse: ['messages', 'message'],
};

const ONE_BYTE = new Uint8Array(1);

type Fields = Record<string, unknown>;

/** The messages at the end of the way, in a value or in its JSON. Each keeps its place, even if it is not there. */
function messagesIn(value: unknown, way: readonly string[]): (Fields | undefined)[] {
  let found = [value as Fields | undefined];
  for (const field of way) found = found.flatMap<Fields | undefined>((one) => one?.[field] as Fields | undefined);
  return found;
}

/** A copy that keeps one byte of each message's data, so that the `data` key keeps its usual position in the JSON. */
function lightened(value: unknown, way: readonly string[], depth = 0): unknown {
  if (!value) return value;
  if (Array.isArray(value)) return value.map((item) => lightened(item, way, depth));
  const [fields, field] = [value as Fields, way[depth]];
  if (field) return { ...fields, [field]: lightened(fields[field], way, depth + 1) };
  return (fields.data as Uint8Array).length > 0 ? { ...fields, data: ONE_BYTE } : fields;
}

const toBase64 = (data: Uint8Array) => Buffer.from(data.buffer, data.byteOffset, data.length).toString('base64');

export function wireJson(
  schema: DescMessage,
  value: Message,
  options?: Partial<JsonWriteOptions>,
  spellData = toBase64,
): JsonValue {
  const way = WAYS_TO_MESSAGES[schema.name];
  if (!way) return toJson(schema, value, options);
  const json = toJson(schema, lightened(value, way) as Message, options);
  const messages = messagesIn(value, way);
  messagesIn(json, way).forEach((message, index) => {
    const data = messages[index]?.data as Uint8Array | undefined;
    if (message && data?.length) message.data = spellData(data);
  });
  return json;
}

/**
 * For JSON that is to become text. `JSON.stringify` is slow over long strings, and base64 needs no escaping. So the JSON
 * holds marks in place of the data, and `withData` replaces those in the text.
 */
export function wireDraft(schema: DescMessage, value: Message, options?: Partial<JsonWriteOptions>) {
  const all: Uint8Array[] = [];
  // It is new each time, so that no message can hold it.
  const mark = randomUUID();
  const json = wireJson(schema, value, options, (data) => `${mark}${all.push(data) - 1}${mark}`);
  const fill = (piece: string, position: number) => (position % 2 ? toBase64(all[Number(piece)] as Uint8Array) : piece);
  return { json, withData: (text: string) => (all.length > 0 ? text.split(mark).map(fill).join('') : text) };
}

/** Node decodes anything, so only the usual spelling is taken. The library judges the others. */
function takeData(message: Fields | undefined): Buffer | undefined {
  if (typeof message?.data !== 'string') return undefined;
  const data = Buffer.from(message.data, 'base64');
  if (data.toString('base64') !== message.data) return undefined;
  message.data = '';
  return data;
}

/** It takes the data out of `json`. `prepare` may then rewrite what is left, but not move a message. */
export function fromWireJson<Desc extends DescMessage>(
  schema: Desc,
  json: JsonValue,
  { prepare, ...options }: Partial<JsonReadOptions> & { prepare?(json: JsonValue): void } = {},
): MessageShape<Desc> {
  const way = WAYS_TO_MESSAGES[schema.name];
  const taken = way ? messagesIn(json, way).map(takeData) : [];
  prepare?.(json);
  const value = fromJson(schema, json, options);
  const messages = way ? messagesIn(value, way) : [];
  taken.forEach((data, index) => {
    if (data) (messages[index] as Fields).data = data;
  });
  return value;
}
