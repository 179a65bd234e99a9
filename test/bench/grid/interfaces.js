// The grid's columns. `open` gives an interface's operations on one project, and leaves out those that it lacks.
import { overGrpc, overRest } from './api.js';
import { onCommandLine } from './cli.js';
import { inConsole } from './console.js';
import { deployed, proxied, served } from './hosts.js';

/** `sizeOf` gives its small input for a shape that names none. One that `isCold` starts afresh for each run. */
export const INTERFACES = {
  rest: { title: 'REST', start: served, open: overRest },
  grpc: { title: 'gRPC', start: served, open: overGrpc },
  proxy: { title: 'Proxy', start: proxied, open: overGrpc },
  // Every call to the table is an HTTP request to a stand-in.
  handlers: { title: 'Handlers', start: deployed, open: overRest, sizeOf: (size) => size / 5 },
  cli: { title: 'Command line', start: served, open: onCommandLine, isCold: true },
  console: { title: 'Console', start: served, open: inConsole, isCold: true, sizeOf: () => 1 },
};
