#!/usr/bin/env node
import { Command } from 'commander';
import { StartupError } from '../server/startup-error.js';
import { addServeCommand } from './serve.js';

// The SDK's version is pinned, so its notice about later releases needing a newer Node does not apply.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

const program = new Command('pombo').description("Google Cloud Pub/Sub's v1 API, on AWS or on this machine.");
addServeCommand(program);

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof StartupError)) throw error;
  program.error(`error: ${error.message}`);
}
