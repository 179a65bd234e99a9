// Where a subscription sends its messages. A function, a queue or a bucket admits the push role in its own policy, so
// Pombo's stack never refers to it.
import { Annotations, Duration, Token } from 'aws-cdk-lib';
import { ArnPrincipal, type IRole, PolicyStatement } from 'aws-cdk-lib/aws-iam';
import type { IKey } from 'aws-cdk-lib/aws-kms';
import { CfnPermission, type IFunction } from 'aws-cdk-lib/aws-lambda';
import type { IBucket } from 'aws-cdk-lib/aws-s3';
import type { IQueue } from 'aws-cdk-lib/aws-sqs';
import type { Construct, IDependable } from 'constructs';
import { ACK_DEADLINE_SECONDS } from '../lib/model/limits.js';
import { type ExportFiles, fileSettings } from './files.js';
import { isOwnFunction } from './kinds.js';
import { grantKeyThrough } from './permissions.js';
import type { Pombo } from './pombo.js';

export interface Webhook {
  readonly url: string;
  /** Sends a signed token that names this account. @default no token */
  readonly oidcToken?: { readonly serviceAccountEmail: string; readonly audience?: string };
  /** Sends the bare data as the body, and with `writeMetadata` the rest as headers. @default Google's envelope */
  readonly noWrapper?: { readonly writeMetadata?: boolean };
}

export type SubscriptionTarget = IFunction | IQueue | IBucket | Webhook;

interface BoundTarget {
  pushConfig?: object;
  cloudStorageConfig?: object;
  /** What must be deployed before the first push. */
  permissions: IDependable[];
  /** Long enough for the target to answer, if that is known. */
  ackDeadline?: Duration;
}

const KEY_ACTIONS = ['kms:GenerateDataKey', 'kms:Decrypt'];

const admitting = (role: IRole, actions: string[], resource: string) =>
  new PolicyStatement({ principals: [new ArnPrincipal(role.roleArn)], actions, resources: [resource] });

function bindFunction(scope: Construct, target: IFunction, pushRole: IRole): BoundTarget {
  const permission = new CfnPermission(scope, 'Permission', {
    action: 'lambda:InvokeFunction',
    functionName: target.functionArn,
    principal: pushRole.roleArn,
  });
  const timeout = isOwnFunction(target) && !target.timeout?.isUnresolved() ? target.timeout : undefined;
  const { default: shortest, max: longest } = ACK_DEADLINE_SECONDS;
  if (timeout && timeout.toSeconds() > longest) {
    Annotations.of(scope).addWarningV2(
      'pombo:targetTimeout',
      `The function may run for longer than the longest ack deadline, ${longest} seconds. Such a run counts as a nack.`,
    );
  }
  return {
    pushConfig: { pushEndpoint: target.functionArn },
    permissions: [permission],
    ackDeadline: timeout && Duration.seconds(Math.min(timeout.toSeconds() + shortest, longest)),
  };
}

function bindQueue(scope: Construct, queue: IQueue, pushRole: IRole, pombosKey: IKey | undefined): BoundTarget {
  const results = [queue.addToResourcePolicy(admitting(pushRole, ['sqs:SendMessage'], queue.queueArn))];
  const key = queue.encryptionMasterKey;
  // The push role may use Pombo's key already, and naming the role there would be a cycle. `*` means the key itself.
  if (key && key.keyArn !== pombosKey?.keyArn)
    results.push(key.addToResourcePolicy(admitting(pushRole, KEY_ACTIONS, '*')));
  if (results.some(({ statementAdded }) => !statementAdded)) {
    Annotations.of(scope).addWarningV2(
      'pombo:importedTarget',
      "The queue or its key is imported, so its policy cannot be changed here. Admit Pombo's push role there: sqs:SendMessage on the queue, and kms:GenerateDataKey and kms:Decrypt on the key.",
    );
  }
  return {
    pushConfig: { pushEndpoint: queue.queueArn },
    permissions: results[0]?.policyDependable ? [results[0].policyDependable] : [],
  };
}

/** In a policy, `*`, `?` and `$` stand for themselves only when they are written like variables. */
const literally = (text: string) => (Token.isUnresolved(text) ? text : text.replace(/[*?$]/g, (sign) => `\${${sign}}`));

function bindBucket(
  scope: Construct,
  bucket: IBucket,
  files: ExportFiles,
  pushRole: IRole,
  pombosKey: IKey | undefined,
): BoundTarget {
  const objects = bucket.arnForObjects(`${literally(files.prefix ?? '')}*`);
  const results = [bucket.addToResourcePolicy(admitting(pushRole, ['s3:PutObject'], objects))];
  const key = bucket.encryptionKey;
  // Naming the role in Pombo's key would be a cycle, and the role may so far use that key only through other services.
  if (key && key.keyArn === pombosKey?.keyArn) grantKeyThrough('s3', pushRole, key, KEY_ACTIONS);
  else if (key) results.push(key.addToResourcePolicy(admitting(pushRole, KEY_ACTIONS, '*')));
  if (results.some(({ statementAdded }) => !statementAdded)) {
    Annotations.of(scope).addWarningV2(
      'pombo:importedTarget',
      "The bucket or its key is imported, so its policy cannot be changed here. Admit Pombo's push role there: s3:PutObject on the objects under the prefix, and kms:GenerateDataKey and kms:Decrypt on the key.",
    );
  }
  return {
    cloudStorageConfig: { bucket: bucket.bucketName, ...fileSettings(scope, files) },
    permissions: results[0]?.policyDependable ? [results[0].policyDependable] : [],
  };
}

export function bindTarget(
  scope: Construct,
  target: SubscriptionTarget,
  pombo: Pombo,
  files: ExportFiles = {},
): BoundTarget {
  const pushRole = pombo.functions.push.role as IRole;
  const pombosKey = pombo.pushQueue.encryptionMasterKey;
  if ('bucketArn' in target) return bindBucket(scope, target, files, pushRole, pombosKey);
  if ('functionArn' in target) return bindFunction(scope, target, pushRole);
  if ('queueArn' in target) return bindQueue(scope, target, pushRole, pombosKey);
  const { url, oidcToken, noWrapper } = target;
  if (!url)
    throw new Error(`${scope.node.path}: a target is a Lambda function, an SQS queue, an S3 bucket or { url }.`);
  return { pushConfig: { pushEndpoint: url, oidcToken, noWrapper }, permissions: [] };
}
