// The stand-in for DynamoDB, made as unkind as DynamoDB may be: full partitions, a late index, stale reads, short pages
// and partial batches.
import { unmarshall } from '@aws-sdk/util-dynamodb';
import { awsError } from '../support/faults.js';
import { INDEX_LAG_MS } from './faults.js';
import { Partitions } from './partitions.js';
import { START_MS } from './scheduler.js';

const idOf = ({ pk, sk }) => `${pk.S}\n${sk.S}`;
const compare = (a, b) => Number(a.dueAtMs.N) - Number(b.dueAtMs.N) || (idOf(a) > idOf(b)) - (idOf(a) < idOf(b));
const ok = (body) => ({ statusCode: 200, body });
const plain = (item) => item && unmarshall(item);
const THROTTLED = awsError(400, 'ThrottlingException');

/** Where an empty first page says that it stopped. */
const BEFORE_ALL = '\u0001';

const partitionOf = ({ KeyConditionExpression, ExpressionAttributeValues }) =>
  ExpressionAttributeValues[/= (:\w+)/.exec(KeyConditionExpression)[1]];

function dueTest({ KeyConditionExpression: text, ExpressionAttributeValues: values }) {
  const [, operator, first, second] = /^\S+ = \S+(?: AND \S+ (\S+) (\S+)(?: AND (\S+))?)?$/.exec(text);
  const [a, b] = [first, second].map((name) => Number(values[name]?.N));
  const tests = { '<=': (n) => n <= a, '<': (n) => n < a, '>=': (n) => n >= a, '>': (n) => n > a };
  return operator ? { ...tests, BETWEEN: (n) => n >= a && n <= b }[operator] : () => true;
}

export class SimulatedTable {
  /** What the table holds now, by id. */
  items = new Map();
  /** What the index and an inconsistent read see. */
  #replica = new Map();
  /** The replica's indexed items, by shard and then by id. */
  #index = new Map();
  #replicatedAtMs = new Map();
  #writtenPartitions = new Set();
  #engine;
  #world;
  #usualLagMs;

  constructor(engine, world, usualLagMs = INDEX_LAG_MS.usual) {
    this.#engine = engine;
    this.#world = world;
    this.#usualLagMs = usualLagMs;
    this.partitions = new Partitions(world.scheduler);
  }

  allItems = () => [...this.items.values()].map(plain);

  call(action, input) {
    if (action === 'BatchWriteItem') return this.#batchWrite(input);
    return action === 'Query' || action === 'GetItem' ? this.#read(input) : this.#write(action, input);
  }

  async #read(input) {
    const partition = (input.Key?.pk ?? partitionOf(input)).S;
    if (!this.partitions.admitsRead(partition, input.IndexName)) return THROTTLED;
    const reply = input.Key
      ? ok({ Item: (input.ConsistentRead ? this.items : this.#replica).get(idOf(input.Key)) })
      : await this.#query(input);
    this.partitions.chargeRead(partition, reply.body.Items ?? [reply.body.Item], input);
    return reply;
  }

  async #write(action, input) {
    const key = input.Key ?? input.Item;
    const before = this.items.get(idOf(key));
    if (!this.partitions.admitsWrite(key, before ?? input.Item)) return THROTTLED;
    const reply = await this.#engine.call(action, structuredClone(input));
    if (reply.statusCode === 200) this.#changed(key, input.Item ?? reply.body.Attributes);
    else this.partitions.chargeWrite(key, before, before);
    return reply;
  }

  /** TTL may strike in the second that an item expires. */
  async deleteExpired() {
    const nowSec = (START_MS + this.#world.scheduler.elapsedMs) / 1000;
    for (const { pk, sk, expiresAtSec } of [...this.items.values()]) {
      if (!(Number(expiresAtSec?.N) < nowSec)) continue;
      await this.#engine.call('DeleteItem', { TableName: 'pombo', Key: { pk, sk } });
      this.#store({ pk, sk }, undefined);
    }
  }

  #changed(key, item) {
    this.partitions.chargeWrite(key, this.items.get(idOf(key)), item);
    this.#store(key, item);
  }

  #store(key, item) {
    const { scheduler, dice, faults, network } = this.#world;
    const id = idOf(key);
    network?.noteChange(plain(this.items.get(id)), plain(item));
    const applyTo = (map) => void (item ? map.set(id, item) : map.delete(id));
    applyTo(this.items);
    this.#writtenPartitions.add(key.pk.S);
    const lagMs = dice.between(0, faults.strikes('lagging index') ? INDEX_LAG_MS.longest : this.#usualLagMs);
    const atMs = Math.max(scheduler.elapsedMs + lagMs, (this.#replicatedAtMs.get(id) ?? 0) + 0.001);
    this.#replicatedAtMs.set(id, atMs);
    scheduler.after(atMs - scheduler.elapsedMs, () => {
      this.#index.get(this.#replica.get(id)?.dueShard?.S)?.delete(id);
      applyTo(this.#replica);
      const shard = item?.dueAtMs && item.dueShard?.S;
      if (shard) this.#index.set(shard, (this.#index.get(shard) ?? new Map()).set(id, item));
    });
  }

  async #batchWrite({ RequestItems }) {
    const [[name, requests]] = Object.entries(RequestItems);
    const isRefused = ({ DeleteRequest: { Key } }, index) =>
      !this.partitions.admitsWrite(Key, this.items.get(idOf(Key))) ||
      (index > 0 && this.#world.faults.strikes('unprocessed item'));
    const left = requests.filter(isRefused);
    const served = requests.filter((request) => !left.includes(request));
    if (served.length === 0) return THROTTLED;
    const reply = await this.#engine.call('BatchWriteItem', structuredClone({ RequestItems: { [name]: served } }));
    if (reply.statusCode !== 200) return reply;
    for (const { DeleteRequest } of served) this.#changed(DeleteRequest.Key, undefined);
    return ok({ UnprocessedItems: left.length > 0 ? { [name]: left } : {} });
  }

  async #query(request) {
    const { faults } = this.#world;
    const partition = partitionOf(request);
    const { ExclusiveStartKey: start, ...fromTheStart } = request;
    if (faults.strikes('empty page')) {
      const indexKey = request.IndexName && { dueShard: partition, dueAtMs: { N: '0' } };
      return ok({ Items: [], LastEvaluatedKey: start ?? { pk: partition, sk: { S: BEFORE_ALL }, ...indexKey } });
    }
    const input = start?.sk.S === BEFORE_ALL ? fromTheStart : request;
    if (faults.strikes('short page')) input.Limit = 1;
    if (input.IndexName) return this.#queryIndex(input, partition);
    // Most of a backlog's partitions are empty, and asking the engine about each would slow the run.
    if (!this.#writtenPartitions.has(partition.S)) return ok({ Items: [] });
    const reply = await this.#engine.call('Query', structuredClone(input));
    if (input.ConsistentRead || reply.statusCode !== 200) return reply;
    const stale = reply.body.Items.map(({ sk }) => this.#replica.get(idOf({ pk: partition, sk })));
    return ok({ ...reply.body, Items: stale.filter(Boolean) });
  }

  #queryIndex(input, partition) {
    const { ExclusiveStartKey: start, Limit = Number.POSITIVE_INFINITY } = input;
    const isDue = dueTest(input);
    const Items = [...(this.#index.get(partition.S)?.values() ?? [])]
      .filter((item) => isDue(Number(item.dueAtMs.N)))
      .filter((item) => !start || compare(item, start) > 0)
      .sort(compare)
      .slice(0, Limit)
      .map(({ pk, sk, dueShard, dueAtMs }) => ({ pk, sk, dueShard, dueAtMs }));
    return ok({ Items, LastEvaluatedKey: Items.length === Limit ? Items.at(-1) : undefined });
  }
}
