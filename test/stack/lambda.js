import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Worker } from 'node:worker_threads';

export const MAX_PAYLOAD_BYTES = 6 * 1024 * 1024;

/** A function whose instance starts at its first invocation, as on Lambda. */
export function loadFunction(resource, options) {
  let instance;
  return {
    invoke(event) {
      instance ??= startInstance(resource, options);
      return instance.invoke(event);
    },
    /** A later invocation starts a new instance. */
    close() {
      const closing = instance?.close();
      instance = undefined;
      return closing;
    },
  };
}

/** Loads a function's bundle from the cloud assembly, as its resource in the template describes it. */
function startInstance(resource, { assemblyFolder, environmentFor, clockOffsetMs, logLines, trust }) {
  const [module, exportName] = resource.Handler.split('.');
  const asset = `asset.${resource.Code.S3Key.replace(/\.zip$/, '')}`;
  const file = ['mjs', 'js'].map((ending) => join(assemblyFolder, asset, `${module}.${ending}`)).find(existsSync);
  const worker = new Worker(new URL('./lambda-runtime.js', import.meta.url), {
    env: { ...environmentFor(resource.Role), ...resource.Environment.Variables },
    workerData: {
      file: pathToFileURL(file).href,
      exportName,
      clockOffsetMs,
      context: { functionName: resource.id },
    },
    stdout: true,
    stderr: true,
  });
  for (const stream of [worker.stdout, worker.stderr]) {
    stream.on('data', (chunk) => logLines.push(...String(chunk).trim().split('\n')));
  }
  const invocations = new Map();
  const crashed = new Promise((_, reject) => worker.on('error', reject));
  worker.on('message', (message) => invocations.get(message.id)(message));
  return {
    async invoke(event) {
      const id = invocations.size;
      worker.postMessage({ id, event: JSON.stringify(event), trusted: trust.certificate });
      const { reply, error } = await Promise.race([crashed, new Promise((resolve) => invocations.set(id, resolve))]);
      if (error) throw new Error(error);
      if (Buffer.byteLength(reply) > MAX_PAYLOAD_BYTES) throw new Error('The reply is over the payload limit.');
      return JSON.parse(reply);
    },
    close: () => worker.terminate(),
  };
}
