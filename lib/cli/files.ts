import { readFileSync } from 'node:fs';
import { parse } from 'yaml';
import { CommandError } from './errors.js';

/** `-` is standard input. */
export function readBytes(file: string): Buffer {
  try {
    return readFileSync(file === '-' ? 0 : file);
  } catch (error) {
    throw new CommandError(`Cannot read ${file}: ${(error as Error).message}`);
  }
}

/** UTF-8, with or without a byte order mark. */
export function readText(file: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(readBytes(file));
  } catch (error) {
    throw error instanceof CommandError ? error : new CommandError(`${file} is not UTF-8. Save it as UTF-8.`);
  }
}

/** YAML or JSON. Every scalar stays text, so that a label `1.10` or an id `no` is what was typed. */
export function readDocument(file: string): unknown {
  const text = readText(file);
  try {
    return parse(text.replace(/\r\n?/g, '\n'), { schema: 'failsafe', merge: true });
  } catch (error) {
    throw new CommandError(`${file} is not valid YAML or JSON: ${(error as Error).message}`);
  }
}
