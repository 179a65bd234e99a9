import { randomBytes } from 'node:crypto';

/** Tells a resource or a backlog from every other, whatever their names. */
export const newUid = (): string => randomBytes(9).toString('base64url');

/** Tells a lease from the others of its entry. Short, because each one takes room there. */
export const newLeaseToken = (): string => randomBytes(6).toString('base64url');
