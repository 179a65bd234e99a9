#!/usr/bin/env node
import { Command } from 'commander';
import { PubSubError } from '../model/errors.js';
import { StartupError } from '../server/startup-error.js';
import { addAccountCommands } from './accounts.js';
import { addConsoleCommand } from './console.js';
import { CommandError } from './errors.js';
import { printable } from './output.js';
import { addServeCommand } from './serve.js';
import { addCommonOptions } from './session.js';

// The SDK's version is pinned, so its notice about later releases needing a newer Node does not apply.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

const NEXT_STEPS: Record<string, string> = {
  UNREACHABLE: 'Start a server with `pombo serve`, or name one with --endpoint or --stack.',
  UNAUTHENTICATED: "Give a current key with --credentials. A server's first one is owner-key.json in its data folder.",
  PERMISSION_DENIED: 'Ask an administrator to grant it, with `add-iam-policy-binding` or, for --stack, in AWS IAM.',
  NOT_FOUND: 'Check the name and --project. The `list` commands show what exists.',
};

const program = new Command('pombo')
  .description("Google Cloud Pub/Sub's v1 API, on AWS or on this machine.")
  .configureHelp({ showGlobalOptions: true });
addCommonOptions(program);
addServeCommand(program);
addConsoleCommand(program);
addAccountCommands(program);

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof StartupError || error instanceof CommandError || error instanceof PubSubError)) throw error;
  const nextStep = 'status' in error && NEXT_STEPS[error.status ?? ''];
  program.error(printable(`error: ${error.message}${nextStep ? `\n${nextStep}` : ''}`));
}
