// Trades a signed request to the gateway for a connection to the stack's Web Function.
import { type RolePass, TRADE_PATH } from '../model/access/role-tokens.js';
import { type Connection, directConnection, type Transport, withBearer } from './transport.js';

/** Calls wait for the trade, and do better to go through the gateway than to wait longer. */
const TRADE_LIMIT_MS = 5000;

export interface Pass extends Pick<RolePass, 'member' | 'expiresInSeconds'> {
  connection: Connection;
}

/** A token must not cross a network in the clear. Only a gateway on loopback may name an http address, there. */
function checkedOrigin(named: string, gatewayAddress: string): string {
  const { protocol, origin } = new URL(named);
  const isLocal = [origin, gatewayAddress].every((address) => address.startsWith('http://127.0.0.1:'));
  if (protocol === 'https:' || isLocal) return origin;
  throw new Error(`its Web Function's address, ${named}, is not https`);
}

/** Resolves to undefined if the stack has no Web Function, or the caller may not trade. Rejects if a retry may help. */
export async function tradeForPass(gateway: Connection, transport?: Transport): Promise<Pass | undefined> {
  const signal = AbortSignal.timeout(TRADE_LIMIT_MS);
  const response = await gateway.send({ method: 'POST', path: TRADE_PATH, body: '{}', signal });
  const text = await response.text();
  if (response.status === 403 || response.status === 404) return undefined;
  if (!response.ok) throw new Error(`it answered ${response.status} when asked for a token to its Web Function`);
  const { url, token, member, expiresInSeconds } = JSON.parse(text) as RolePass;
  const authorize = withBearer(() => token);
  return {
    connection: directConnection(checkedOrigin(url, gateway.address), authorize, transport),
    member,
    expiresInSeconds,
  };
}
