// The guards that the simulation does not catch, each with the file and the name of a test that fails without it.

const OWN_ACKS = 'test/service/replay/own-acks.test.js';
const LATE_WRITES = 'test/service/recovery/late-writes.test.js';
const READ_LEASES = 'test/service/read-leases-guards.test.js';

export const NAMED_TESTS = {
  'a redrive reads the tombstone': [LATE_WRITES, 'a letter that is put back is not redriven twice'],
  'a repeated ack reads the tombstone': [LATE_WRITES, 'a repeated ack is confirmed'],
  'exports: a file is written before its messages expire': [
    'test/service/export/expiry.test.js',
    'as short as maxDuration',
  ],
  'a retired backlog raises the revision': ['test/service/recovery/races.test.js', 'stops adding to a deleted'],
  "a worker's lease is not cut short": [LATE_WRITES, 'acquisition and renewal do not cut its lease short'],
  'a first lease finds the same members': [LATE_WRITES, 'a late lease does not damage a copy'],
  'a tombstone has nothing fresh': [LATE_WRITES, 'a late tombstone does not damage'],
  'a tombstone finds the same members': [LATE_WRITES, 'a late tombstone spares a copy'],
  'a mended copy is unleased': [LATE_WRITES, 'the mending of a damaged copy leaves nothing'],
  'a completed entry exists': ['test/service/replay/backfills.test.js', 'completes an entry too late'],
  'a merged copy is unchanged': [LATE_WRITES, 'a merge of two copies does not take back'],
  "the fence before a dead letter's ack": [OWN_ACKS, 'that is being dead-lettered'],
  'the fence before a discard or a redrive': [OWN_ACKS, 'that is being discarded'],
  'the fence before a drop': ['test/service/transforms/transforms.test.js', 'removed during a pull drops nothing'],
  'a waiting slot is renewed by its holder': ['test/service/push/few-instances.test.js', 'a renewal that lands late'],
  'proxy: a lease is given back once': ['test/service/recovery/races.test.js', 'given back twice'],
  'a team is deleted by its owner': ['test/service/recovery/races.test.js', 'has declared since'],
  'a redriven letter would still be kept': ['test/service/controls/redrive.test.js', 'deleted while it is on its way'],
  'leases: a refusal rests on a fresh read': [READ_LEASES, 'has just kept from expiring'],
  'leases: a new backlog waits': [READ_LEASES, 'fills its backlog with no wait'],
};
