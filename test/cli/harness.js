import { expect } from 'vitest';
import { runPombo } from '../support/process.js';
import { startPombo } from '../support/world.js';

/** A server, and the built command pointed at it. A command is split at spaces, and further arguments are taken whole. */
export async function startWithCommand(options) {
  const pombo = await startPombo(options);
  const spawn = (command, args, rest) =>
    runPombo([...command.split(' '), ...args], { env: { POMBO_ENDPOINT: pombo.url }, ...rest });
  const attempt = (command, ...args) => spawn(command, args).exited;
  async function run(command, ...args) {
    const result = await attempt(command, ...args);
    expect(result).toMatchObject({ code: 0 });
    return result.stdout;
  }
  return Object.assign(pombo, {
    spawn,
    attempt,
    run,
    json: async (...args) => JSON.parse(await run(...args, '--format', 'json')),
  });
}
