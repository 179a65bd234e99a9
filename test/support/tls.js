import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from './process.js';

/** A self-signed certificate for loopback, and for a name that only fake resolvers know. */
export function createCertificate() {
  const folder = temporaryFolder();
  const [certFile, keyFile] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const names = 'subjectAltName=DNS:localhost,DNS:webhook.test,IP:127.0.0.1';
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=localhost';
  execFileSync('openssl', [...request.split(' '), '-addext', names, '-out', certFile, '-keyout', keyFile], {
    stdio: 'pipe',
  });
  const flags = ['--tls-cert', certFile, '--tls-key', keyFile];
  return { certFile, keyFile, flags, cert: readFileSync(certFile), key: readFileSync(keyFile) };
}
