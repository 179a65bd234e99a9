// Checks that a subscription is marked with format 3 before it gets an entry that an older version would misread.
import { parseEntryKey } from '../../lib/store/backlog-items.js';

const hasDelay = (leases = {}) => Object.values(leases).some((text) => /:\d+\D?w\d+:/.test(text));

export class FormatMarks {
  /** By name. */
  #subscriptions = new Map();

  *judge(item) {
    if (item.pk.endsWith('/subscriptions')) this.#subscriptions.set(item.sk, item);
    const [prefix, backlogId] = item.pk.split('#');
    if (prefix !== 'entries') return;
    const owner = [...this.#subscriptions.values()].find((one) => one.backlogId === backlogId);
    if (!(owner?.format < 3)) return;
    if (item.body?.object || parseEntryKey(item.sk)?.batch.deliverAtMs || hasDelay(item.leases))
      yield `${owner.sk} got an entry of format 3 before its mark`;
  }
}
