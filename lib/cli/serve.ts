import { resolve } from 'node:path';
import { type Command, InvalidArgumentError, Option } from 'commander';

interface ServeFlags {
  host: string;
  port: number;
  dataDir: string;
  inMemory?: boolean;
  allowAnonymous?: boolean;
}

function parsePort(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > 65_535)
    throw new InvalidArgumentError('A port is a number from 0 to 65535.');
  return Number(text);
}

async function runServe(flags: ServeFlags): Promise<void> {
  const stopRequested = new Promise((resolve) => {
    // Not `once`: npm passes Ctrl-C on, so it arrives twice.
    for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, resolve);
  });
  const { serve } = await import('../server/serve.js');
  const dataDir = flags.inMemory ? undefined : resolve(flags.dataDir);
  const server = await serve({ ...flags, dataDir });
  console.log(`Pombo is listening on ${server.url}, with its data in ${dataDir ?? 'memory'}.`);
  await stopRequested;
  await server.close();
}

export function addServeCommand(program: Command): void {
  program
    .command('serve')
    .description('run the Pub/Sub API on this machine')
    .option('--port <number>', 'the port to listen on; 0 picks a free one', parsePort, 8085)
    .option('--host <address>', 'the address to listen on', '127.0.0.1')
    .option('--data-dir <folder>', 'where to keep the data', '.pombo')
    .addOption(new Option('--in-memory', 'keep the data in memory, and lose it on exit').conflicts('dataDir'))
    .option('--allow-anonymous', 'serve callers without credentials on an address other than loopback')
    .action(runServe);
}
