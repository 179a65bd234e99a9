// Runs tests without the guard that REMOVED_GUARD names.
import { defineConfig } from 'vitest/config';
import { ENV, TIME_LIMIT_MS } from '../../../vitest.config.js';
import { withSwitches } from './removal.js';

const prelude = `const removedGuards = new Set([${JSON.stringify(process.env.REMOVED_GUARD)}]);`;

export default defineConfig({
  plugins: [
    {
      name: 'guards',
      enforce: 'pre',
      transform: (source, path) => (/\/lib\/.*\.ts$/.test(path) ? prelude + withSwitches(path, source) : undefined),
    },
  ],
  test: { env: ENV, testTimeout: TIME_LIMIT_MS },
});
