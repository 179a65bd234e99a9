// Runs dynalite's DynamoDB actions on its LevelDB store directly. No port is opened, so nothing else can reach the
// data. This relies on dynalite's inner modules, which is why its version is pinned.
import { createRequire } from 'node:module';
import type { CreateTableInput } from '@aws-sdk/client-dynamodb';
import { TABLE } from '../store/table-definition.js';
import { StartupError } from './startup-error.js';

export interface EngineReply {
  statusCode: number;
  body: unknown;
}

export interface EmbeddedTable {
  call(action: string, input: unknown): Promise<EngineReply>;
  close(): Promise<void>;
}

type Callback = (error?: unknown, result?: unknown) => void;
type Write = { type: 'put'; key: string; value: unknown } | { type: 'del'; key: string };
type Lock = (key: string, holder: (release: (callback: Callback) => Callback) => void) => void;

interface DynaliteStore {
  db: {
    open(): Promise<void>;
    close(): Promise<void>;
    batch(writes: Write[]): Promise<void>;
    put(key: string, value: unknown, callback: Callback): void;
    del(key: string, callback: Callback): void;
    values(options: unknown): { close(): Promise<void> };
  };
  getTable(name: string, callback: Callback): void;
  getIndexDb(type: string, table?: string, index?: string): Pick<DynaliteStore['db'], 'put' | 'del'>;
  getItemDb(name: string): { lock: Lock };
}

const require = createRequire(import.meta.url);
const validations = require('dynalite/validations');

type Item = Record<string, unknown>;
type IndexKeySchema = { AttributeName?: string }[] | undefined;

// dynalite ends an index row's key with 24 bits of a hash of the item's, so of two entries that are due in the same
// millisecond one can overwrite the other's row, and never be pulled. These two use the item's whole key instead.
const db = require('dynalite/db');

db.createIndexKey = (item: Item, table: CreateTableInput, schema: IndexKeySchema): string =>
  db.createKey(item, table, schema) + db.createKey(item, table);

db.updateIndexes = (
  store: DynaliteStore,
  table: CreateTableInput,
  before: Item | null,
  after: Item | null,
  done: Callback,
) => {
  for (const { IndexName, KeySchema = [] } of table.GlobalSecondaryIndexes ?? []) {
    const rows = store.getIndexDb('Global', table.TableName, IndexName);
    const names = [...(table.KeySchema ?? []), ...KeySchema].map((key) => String(key.AttributeName));
    const keyOf = (item: Item | null) =>
      names.every((name) => item?.[name]) ? db.createIndexKey(item, table, KeySchema) : undefined;
    const [from, to] = [keyOf(before), keyOf(after)];
    if (from === to) continue;
    if (from) rows.del(from, () => {});
    if (to) rows.put(to, Object.fromEntries(names.map((name) => [name, after?.[name]])), () => {});
  }
  done();
};

const keySchema = (keys: { partitionKey: string; sortKey: string }) => [
  { AttributeName: keys.partitionKey, KeyType: 'HASH' as const },
  { AttributeName: keys.sortKey, KeyType: 'RANGE' as const },
];

export const EMBEDDED_TABLE = {
  TableName: 'pombo',
  KeySchema: keySchema(TABLE),
  AttributeDefinitions: [
    { AttributeName: TABLE.partitionKey, AttributeType: 'S' },
    { AttributeName: TABLE.sortKey, AttributeType: 'S' },
    { AttributeName: TABLE.dueIndex.partitionKey, AttributeType: 'S' },
    { AttributeName: TABLE.dueIndex.sortKey, AttributeType: 'N' },
  ],
  GlobalSecondaryIndexes: [
    {
      IndexName: TABLE.dueIndex.name,
      KeySchema: keySchema(TABLE.dueIndex),
      Projection: { ProjectionType: 'KEYS_ONLY' },
    },
  ],
} satisfies CreateTableInput;

/**
 * dynalite writes an item and its index rows one by one, so a kill between them would hide a message from pulls.
 * Here they are collected, all in one tick, and committed as one LevelDB batch before the item's lock is released.
 */
function commitAtomically(store: DynaliteStore, tableName: string): void {
  const writes: Write[] = [];
  store.db.put = (key, value, callback) => {
    writes.push({ type: 'put', key, value });
    callback();
  };
  store.db.del = (key, callback) => {
    writes.push({ type: 'del', key });
    callback();
  };
  const items = store.getItemDb(tableName);
  const lock = items.lock;
  items.lock = (key, holder) =>
    lock(key, (release) =>
      holder((callback) => (error, result) => {
        const finish = release(callback);
        const own = writes.splice(0);
        if (error || own.length === 0) finish(error, result);
        else store.db.batch(own).then(() => finish(null, result), finish);
      }),
    );
}

/** dynalite ends a query by calling its iterator's `return`, which LevelDB's lacks, and so leaks one for each. */
function closeIterators(store: DynaliteStore): void {
  const values = store.db.values.bind(store.db);
  store.db.values = (options) => {
    const iterator = values(options);
    return Object.assign(iterator, { return: () => iterator.close() });
  };
}

/** Without a path, the table is kept in memory. */
export async function openEmbeddedTable(
  path: string | undefined,
  definition: CreateTableInput = EMBEDDED_TABLE,
): Promise<EmbeddedTable> {
  const store: DynaliteStore = db.create({ path });
  try {
    await store.db.open();
  } catch (error) {
    const cause = (error as { cause?: NodeJS.ErrnoException }).cause;
    throw new StartupError(
      cause?.code === 'LEVEL_LOCKED'
        ? `Another process is using ${path}. Stop it, or choose another --data-dir.`
        : `Cannot open ${path}: ${cause?.message ?? error}`,
    );
  }
  const missing = { statusCode: 400, body: { __type: 'ResourceNotFoundException' } };
  store.getTable = (name, callback) => (name === definition.TableName ? callback(null, definition) : callback(missing));
  commitAtomically(store, String(definition.TableName));
  closeIterators(store);

  const run = (action: string, input: unknown) =>
    new Promise((resolve, reject) => {
      const name = validations.toLowerFirst(action);
      const { types, custom } = require(`dynalite/validations/${name}`);
      const request = validations.checkTypes(input, types);
      validations.checkValidations(request, types, custom, store);
      const callback: Callback = (error, result) => (error ? reject(error) : resolve(result));
      require(`dynalite/actions/${name}`)(store, request, callback);
    });
  return {
    call: (action, input) =>
      run(action, input).then(
        (body) => ({ statusCode: 200, body }),
        (error) =>
          error.statusCode
            ? { statusCode: error.statusCode, body: error.body }
            : { statusCode: 500, body: { __type: 'InternalServerError', message: String(error) } },
      ),
    close: () => store.db.close(),
  };
}
