import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import type { Context } from '../service/context.js';
import { Calls } from './calls.js';
import { httpHandler } from './http-handler.js';
import { isLoopback } from './origin-guard.js';
import { StartupError } from './startup-error.js';

export interface Listener {
  url: string;
  port: number;
  /** Ends waiting pulls, lets the writes in flight finish, and closes the port. */
  close(): Promise<void>;
}

/** How long a client that has stopped reading can hold up a shutdown. */
const FLUSH_LIMIT_MS = 2000;
/** Longer than clients and load balancers keep an idle connection, so that they close it and never write to a dead one. */
const KEEP_ALIVE_MS = 75_000;

export async function listen(context: Context, { host, port }: { host: string; port: number }): Promise<Listener> {
  const calls = new Calls();
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, httpHandler(context, calls, isLoopback(host)));
  try {
    await once(server.listen(port, host), 'listening');
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    throw new StartupError(
      code === 'EADDRINUSE'
        ? `Port ${port} on ${host} is in use. Stop what is using it, or choose another --port.`
        : `Cannot listen on ${host}:${port}: ${message}`,
    );
  }
  const boundPort = (server.address() as AddressInfo).port;
  return {
    url: `http://${isIPv6(host) ? `[${host}]` : host}:${boundPort}`,
    port: boundPort,
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      await calls.stop();
      server.closeIdleConnections();
      const timer = setTimeout(() => server.closeAllConnections(), FLUSH_LIMIT_MS);
      await closed;
      clearTimeout(timer);
    },
  };
}
