import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { FORMAT_VERSION } from '../store/table-definition.js';
import { StartupError } from './startup-error.js';

/** Creates the folder or checks its format, and returns where the table's files go. */
export function prepareDataFolder(folder: string): string {
  const formatFile = join(folder, 'FORMAT');
  let format: string;
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    if (!existsSync(formatFile)) {
      // Renamed into place, so that a kill cannot leave it empty.
      writeFileSync(`${formatFile}.new`, `${FORMAT_VERSION}\n`);
      renameSync(`${formatFile}.new`, formatFile);
    }
    format = readFileSync(formatFile, 'utf8').trim();
  } catch (error) {
    throw new StartupError(`Cannot use ${folder} as the data folder: ${(error as Error).message}`);
  }
  if (!/^\d+$/.test(format)) throw new StartupError(`${formatFile} does not hold a format version.`);
  if (Number(format) > FORMAT_VERSION) {
    throw new StartupError(
      `${folder} holds data in format ${format}, and this version of Pombo reads up to format ${FORMAT_VERSION}. Upgrade Pombo.`,
    );
  }
  return join(folder, 'table');
}
