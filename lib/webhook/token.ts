import { createHash, type KeyObject } from 'node:crypto';
import { SignJWT } from 'jose/jwt/sign';
import { TOKEN_LIFE_MS } from '../model/push-keys.js';

export interface TokenClaims {
  issuer: string;
  audience: string;
  email: string;
}

/** Google's accounts have an id of 21 digits. Pombo's follows from the email address. */
function numericId(email: string): string {
  const hash = createHash('sha256').update(email).digest().readBigUInt64BE();
  return `1${hash.toString().padStart(20, '0')}`;
}

/** An OIDC token with the claims that Google gives a push. */
export function signToken(
  key: { keyId: string; privateKey: KeyObject },
  claims: TokenClaims,
  nowMs: number,
): Promise<string> {
  const { issuer: iss, audience: aud, email } = claims;
  const iat = Math.floor(nowMs / 1000);
  const id = numericId(email);
  return new SignJWT({ iss, aud, email, email_verified: true, sub: id, azp: id, iat, exp: iat + TOKEN_LIFE_MS / 1000 })
    .setProtectedHeader({ alg: 'RS256', kid: key.keyId, typ: 'JWT' })
    .sign(key.privateKey);
}
