import { expect } from 'vitest';
import { CODE } from './google.js';

/** Asserts that a call through Google's client fails with the status, and with a message that holds the text. */
export async function expectRefusal(call, status, fragment = '') {
  const error = await call.then(
    () => expect.unreachable(`The call should have failed with ${status}.`),
    (error) => error,
  );
  expect({ code: error.code, message: error.message }).toEqual({
    code: CODE[status],
    message: expect.stringContaining(fragment),
  });
  return error;
}
