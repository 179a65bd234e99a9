import { createService } from '../service/index.js';
import { prepareDataFolder } from './data-folder.js';
import { openEmbeddedTable } from './embedded-table.js';
import { connectTo, startEngines } from './engines.js';
import { type Listener, listen } from './listener.js';
import { isLoopback } from './origin-guard.js';
import { StartupError } from './startup-error.js';
import { startWorkers } from './workers.js';

export interface ServeOptions {
  host: string;
  port: number;
  /** Without one, data is kept in memory. */
  dataDir?: string;
  allowAnonymous?: boolean;
}

export async function serve(options: ServeOptions): Promise<Listener> {
  if (!isLoopback(options.host) && !options.allowAnonymous) {
    throw new StartupError(
      `Anyone who can reach ${options.host} could read and delete every message. Add --allow-anonymous to accept that.`,
    );
  }
  const tablePath = options.dataDir === undefined ? undefined : prepareDataFolder(options.dataDir);
  const engines = await startEngines(await openEmbeddedTable(tablePath));
  const context = createService({ clients: connectTo(engines.endpoint), names: engines.names });
  const listener = await listen(context, options).catch(async (error) => {
    await engines.close();
    throw error;
  });
  const stopWorkers = startWorkers(context);
  return {
    ...listener,
    async close() {
      await Promise.all([listener.close(), stopWorkers()]);
      await engines.close();
    },
  };
}
