// The guards that the simulation does not catch, each with the file and the name of a test that fails without it.

export const NAMED_TESTS = {};
