import { readFileSync } from 'node:fs';
import { CommandError } from './errors.js';

/** Reads UTF-8, with or without a byte order mark. `-` is standard input. */
export function readText(file: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(file === '-' ? 0 : file));
  } catch (error) {
    throw new CommandError(
      error instanceof TypeError
        ? `${file} is not UTF-8. Save it as UTF-8.`
        : `Cannot read ${file}: ${(error as Error).message}`,
    );
  }
}
