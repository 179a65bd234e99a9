import type { Context } from '../service/context.js';
import { createService } from '../service/index.js';
import { awsClients } from '../store/aws.js';
import { type Listener, type ListenOptions, listen } from './listener.js';
import { isLoopback } from './origin-guard.js';
import { StartupError } from './startup-error.js';

export interface ServeOptions extends ListenOptions {
  /** Serve a deployed stack's data, instead of embedded data. */
  stack?: string;
  /** Without one, embedded data is kept in memory. */
  dataDir?: string;
  allowAnonymous?: boolean;
}

interface Backend {
  context: Context;
  /** Set if the data decides who issues push tokens. */
  issuer?: string;
  start?(issuer: string): void;
  close(): Promise<void>;
}

async function openEmbedded(dataDir: string | undefined): Promise<Backend> {
  const [{ prepareDataFolder }, { openEmbeddedTable }, { connectTo, startEngines }, { startWorkers }] =
    await Promise.all([
      import('./data-folder.js'),
      import('./embedded-table.js'),
      import('./engines.js'),
      import('./workers.js'),
    ]);
  const engines = await startEngines(await openEmbeddedTable(dataDir && prepareDataFolder(dataDir)));
  const context = createService({ clients: connectTo(engines.endpoint), names: engines.names, allowsHttpPush: true });
  let stopWorkers = async () => {};
  return {
    context,
    start(issuer) {
      stopWorkers = startWorkers(context, issuer);
    },
    close: () => stopWorkers().then(engines.close),
  };
}

/** The stack's own functions do the background work. */
async function openStack(stackName: string): Promise<Backend> {
  const { readStackOutputs } = await import('./stack.js');
  const names = await readStackOutputs(stackName);
  const clients = awsClients();
  return {
    context: createService({ clients, names }),
    issuer: names.apiUrl,
    async close() {
      for (const client of Object.values(clients)) client.destroy();
    },
  };
}

function checkExposure({ host, stack, allowAnonymous }: ServeOptions): void {
  if (allowAnonymous || (stack === undefined && isLoopback(host))) return;
  const data = stack === undefined ? 'every message' : `every message of the stack ${stack}`;
  throw new StartupError(
    `Anyone who can reach ${host} could read and delete ${data}. Add --allow-anonymous to accept that.`,
  );
}

export async function serve(options: ServeOptions): Promise<Listener> {
  checkExposure(options);
  const backend = await (options.stack === undefined ? openEmbedded(options.dataDir) : openStack(options.stack));
  const listener = await listen(backend.context, { ...options, issuer: backend.issuer ?? options.issuer }).catch(
    async (error) => {
      await backend.close();
      throw error;
    },
  );
  backend.start?.(listener.issuer);
  return { ...listener, close: () => listener.close().then(backend.close) };
}
