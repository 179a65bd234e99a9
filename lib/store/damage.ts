import { PubSubError } from '../model/errors.js';

export const damaged = (what: string, cause: unknown) =>
  new PubSubError('DATA_LOSS', `${what} is damaged in storage.`, { cause });
