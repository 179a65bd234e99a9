// What `pombo doctor` tries. A check returns what it saw, or throws.
import { randomBytes } from 'node:crypto';
import { DISCOVERY_PATHS, PREFIXES } from '../api/gateway-routes.js';
import { type Connection, connectTo } from '../client/connection.js';
import { networkFailure } from '../client/failures.js';
import { tradeForPass } from '../client/role-pass.js';
import type { Api } from '../model/api-client.js';
import { IAMPolicy } from '../proto/gen/google/iam/v1/iam_policy_pb.js';
import { Publisher, type ReceivedMessage, Subscriber } from '../proto/gen/google/pubsub/v1/pubsub_pb.js';
import { apiOn } from './api.js';
import type { Pair, ThrowawayProject } from './doctor-project.js';
import { CommandError } from './errors.js';

const P = Publisher.method;
const S = Subscriber.method;

const WARM_ROUNDS = 5;
const ARRIVAL_TIMEOUT_MS = 30_000;
const OPEN_CALL_TIMEOUT_MS = 35_000;
const LARGE_BYTES = 4_000_000;
/** More than the gateway can carry. */
const WEB_FUNCTION_BYTES = 6_000_000;
/** This much of the large message does not compress, so that it is stored in several parts. */
const LARGE_RANDOM_BYTES = 900_000;

export interface Examination {
  project: ThrowawayProject;
  connection: Connection;
  /** Carries the messages. */
  api: Api;
  /** The API's URL, without `/iam` or `/admin`. */
  apiUrl: string;
  interrupted: AbortSignal;
}

export interface Check {
  name: string;
  /** What to do if it fails, unless the error's status says more. */
  fix: string;
  /** If it fails, the later checks would only fail in the same way. */
  isEssential?: boolean;
  needsGateway?: boolean;
  /** It checks a part that a stack need not have, and is left out if it resolves to undefined or is not run. */
  isOptional?: boolean;
  run(examination: Examination): Promise<string | undefined>;
}

async function timed<Result>(work: () => Promise<Result>): Promise<[Result, ms: number]> {
  const startMs = performance.now();
  return [await work(), Math.round(performance.now() - startMs)];
}

const median = (values: number[]) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

/** Pulls until a message with this data comes. Any others are repeats from a retried publish, and are acked. */
async function receive(examination: Examination, subscription: string, data: Buffer) {
  const { project, api, interrupted } = examination;
  for (const endMs = Date.now() + ARRIVAL_TIMEOUT_MS; Date.now() < endMs; ) {
    const [received] = (await api(S.pull, { subscription, maxMessages: 1 }, interrupted)).receivedMessages;
    if (!received) continue;
    if (data.equals(received.message?.data ?? new Uint8Array())) return received;
    if (project.passingFailures.length === 0) throw new CommandError('A message arrived that was not the one sent.');
    await acknowledge(examination, subscription, received);
  }
  throw new CommandError(`A published message did not arrive in ${ARRIVAL_TIMEOUT_MS / 1000} seconds.`);
}

const acknowledge = ({ api }: Examination, subscription: string, { ackId }: ReceivedMessage) =>
  api(S.acknowledge, { subscription, ackIds: [ackId] });

async function sendRound(examination: Examination, { topic, subscription }: Pair, data = randomBytes(100)) {
  const { api, interrupted } = examination;
  const [, publishMs] = await timed(() => api(P.publish, { topic, messages: [{ data }] }, interrupted));
  const [received, pullMs] = await timed(() => receive(examination, subscription, data));
  const [, ackMs] = await timed(() => acknowledge(examination, subscription, received));
  return { publishMs, pullMs, ackMs };
}

function describeRounds(...rounds: Awaited<ReturnType<typeof sendRound>>[]): string {
  const ms = (step: keyof (typeof rounds)[number]) => `${median(rounds.map((round) => round[step]))} ms`;
  return `publish ${ms('publishMs')}, pull ${ms('pullMs')}, ack ${ms('ackMs')}`;
}

async function expectUnsignedAnswer({ apiUrl, interrupted }: Examination, path: string, expected: number) {
  const signal = AbortSignal.any([interrupted, AbortSignal.timeout(OPEN_CALL_TIMEOUT_MS)]);
  const response = await connectTo(apiUrl).send({ method: 'GET', path, signal });
  await response.text();
  if (response.status !== expected)
    throw new CommandError(`Without credentials, ${path} answered ${response.status} instead of ${expected}.`);
}

const READ_LOGS = "Look for the error in the functions' logs, in CloudWatch.";

export const CHECKS: Check[] = [
  {
    name: 'First message',
    fix: READ_LOGS,
    isEssential: true,
    async run(examination) {
      const [pair, createMs] = await timed(() => examination.project.createPair('first'));
      return `create ${createMs} ms, ${describeRounds(await sendRound(examination, pair))}, with any cold starts`;
    },
  },
  {
    name: 'Latency',
    fix: READ_LOGS,
    async run(examination) {
      const pair = await examination.project.createPair('latency');
      const rounds = [];
      while (rounds.length < WARM_ROUNDS) rounds.push(await sendRound(examination, pair));
      return `${describeRounds(...rounds)}, as medians of ${WARM_ROUNDS}`;
    },
  },
  {
    name: 'Ids with % and +',
    fix: 'Pombo expects a path to be decoded exactly once, after its signature is checked. Check any proxy before the API, and keep % and + out of ids until this passes.',
    async run(examination) {
      // Decoding this twice, not at all, or as a form each gives a different id.
      const id = 'a%41+b';
      await sendRound(examination, await examination.project.createPair(id));
      return `${id} kept its name, and carried a message`;
    },
  },
  {
    name: 'Large message',
    fix: "Check the size limit of any proxy or firewall before the API, and the table's throttling in CloudWatch.",
    async run(examination) {
      const data = Buffer.concat([randomBytes(LARGE_RANDOM_BYTES)], LARGE_BYTES);
      const round = await sendRound(examination, await examination.project.createPair('large'), data);
      return `${LARGE_BYTES / 1e6} MB came back intact: ${describeRounds(round)}`;
    },
  },
  {
    name: 'Redelivery',
    fix: READ_LOGS,
    async run(examination) {
      const { project, interrupted } = examination;
      const settings = { enableMessageOrdering: true, enableExactlyOnceDelivery: true } as const;
      const { topic, subscription } = await project.createPair('ordered', settings);
      const data = randomBytes(100);
      await project.api(P.publish, { topic, messages: [{ data, orderingKey: 'key' }] }, interrupted);
      const { ackId } = await receive(examination, subscription, data);
      await project.api(S.modifyAckDeadline, { subscription, ackIds: [ackId], ackDeadlineSeconds: 0 });
      const [again, ms] = await timed(() => receive(examination, subscription, data));
      await acknowledge(examination, subscription, again);
      return `an ordered, exactly-once message came again ${ms} ms after its nack`;
    },
  },
  {
    name: 'Strangers',
    fix: "Compare the API's routes and authorizers with the template, by CloudFormation's drift detection.",
    needsGateway: true,
    async run(examination) {
      for (const prefix of Object.values(PREFIXES)) {
        const path = `${prefix}/v1/${examination.project.name}/topics`;
        await expectUnsignedAnswer(examination, path, prefix === PREFIXES.accounts ? 401 : 403);
      }
      return 'a call without credentials is refused at /v1, /iam/v1 and /admin/v1';
    },
  },
  {
    name: 'Push keys',
    fix: "Webhooks cannot verify push tokens without them. Look for the error in the discovery function's log.",
    needsGateway: true,
    async run(examination) {
      await expectUnsignedAnswer(examination, DISCOVERY_PATHS.keys, 200);
      return `${DISCOVERY_PATHS.keys} is open to webhooks`;
    },
  },
  {
    name: 'Web Function',
    fix: "Roles' calls go through the gateway meanwhile. Look for the error in the Web Function's log, and check that this network lets you reach its address.",
    needsGateway: true,
    isOptional: true,
    async run(examination) {
      const { project, connection } = examination;
      const pass = await tradeForPass(connection).catch((error) => {
        throw networkFailure(connection.address, error);
      });
      if (!pass) return undefined;
      const { address } = pass.connection;
      const pair = await project.createPair('web');
      // The token is no administrator's, so its holder needs a grant.
      const policy = { bindings: [{ role: 'roles/pubsub.editor', members: [pass.member] }] };
      for (const resource of Object.values(pair))
        await project.api(IAMPolicy.method.setIamPolicy, { resource, policy });
      const there = { ...examination, apiUrl: address, api: project.retrying(apiOn(pass.connection)) };
      const round = await sendRound(there, pair, Buffer.alloc(WEB_FUNCTION_BYTES, randomBytes(100)));
      await expectUnsignedAnswer(there, `/v1/${pair.topic}`, 401);
      return `${address} refuses strangers, and carried ${WEB_FUNCTION_BYTES / 1e6} MB for a role: ${describeRounds(round)}`;
    },
  },
];
