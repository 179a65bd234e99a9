import { crc32 } from 'node:zlib';
import { type Batch, batchKey, parseBatchKey } from './batch.js';
import { sum } from './collections.js';
import { invalidArgument, payloadTooLarge, quote } from './errors.js';
import type { Claim } from './leases.js';
import { MAX_ACK_REQUEST_BYTES } from './limits.js';

/** One delivery of one message. */
export interface MessageRef extends Claim {
  backlogId: string;
  batch: Batch;
}

/** An ack id says where its message is, so any instance can act on it. */
export interface AckId extends MessageRef {
  text: string;
}

const checksum = (text: string) => crc32(text).toString(36);

// The last part keeps a mistyped or truncated id from acking some other message.
export function formatAckId(subscription: string, id: MessageRef): string {
  const text = [`p${checksum(subscription)}`, id.backlogId, batchKey(id.batch), id.index, id.token].join('~');
  return `${text}~${checksum(text)}`;
}

function parseAckId(subscription: string, text: string): AckId {
  const [, checked = '', owner, backlogId = '', key = '', index, token = '', check] =
    /^(p(\w{1,7})~([\w-]{12})~([\w.]{1,60})~(\d{1,2})~([\w-]{8}))~(\w{1,7})$/.exec(text) ?? [];
  const batch = parseBatchKey(key);
  if (!batch || check !== checksum(checked) || Number(index) >= batch.messageCount) {
    throw invalidArgument(`You have passed an invalid ack ID to the service (ack_id=${quote(text)}).`);
  }
  if (owner !== checksum(subscription)) {
    throw invalidArgument(
      `You have passed a subscription that does not belong to the given ack ID (resource=${subscription}).`,
    );
  }
  return { text, backlogId, batch, index: Number(index), token };
}

/** Checks the ack ids of one request, and returns each of them once. */
export function parseAckIds(subscription: string, texts: readonly string[]): AckId[] {
  if (texts.length === 0) throw invalidArgument('You have not specified an ack ID in the request.');
  if (sum(texts.map((text) => text.length)) > MAX_ACK_REQUEST_BYTES) throw payloadTooLarge(MAX_ACK_REQUEST_BYTES);
  return [...new Set(texts)].map((text) => parseAckId(subscription, text));
}
