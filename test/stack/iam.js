// As much of IAM's evaluation as the template uses. Anything else in a policy throws, so it cannot pass unjudged.
import { LRUCache } from 'lru-cache';
import { ACCOUNT, REGION } from './template.js';

const list = (value) => [value].flat();

const expressions = new LRUCache({
  max: 1000,
  memoMethod: (pattern) => new RegExp(`^${pattern.replace(/[.+?^${}()|[\]\\]/g, '\\$&').replaceAll('*', '.*')}$`, 's'),
});

const matches = (pattern, text) => expressions.memo(pattern).test(text);

function conditionHolds(condition = {}, leadingKeys = []) {
  const {
    'ForAllValues:StringLike': { 'dynamodb:LeadingKeys': patterns, ...otherKeys } = {},
    StringEquals: { 's3:ResourceAccount': bucketOwner = ACCOUNT, ...otherEquals } = {},
    ...others
  } = condition;
  if (bucketOwner !== ACCOUNT) return false;
  if (Object.keys({ ...otherKeys, ...otherEquals, ...others }).length > 0)
    throw new Error(`Unknown condition: ${JSON.stringify(condition)}`);
  return !patterns || leadingKeys.every((key) => list(patterns).some((pattern) => matches(pattern, key)));
}

export const statementsOf = (stack, roleId) =>
  stack
    .ofType('AWS::IAM::Policy')
    .filter((policy) => policy.Roles.includes(roleId.split('/').at(-1)))
    .flatMap((policy) => policy.PolicyDocument.Statement);

export function isAllowed(statements, { action, resource, leadingKeys }) {
  return statements.some(({ Effect, Action, Resource, Condition }) => {
    if (Effect !== 'Allow' || !Action || !Resource) throw new Error('Only plain Allow statements are understood.');
    return (
      list(Action).some((pattern) => matches(pattern, action)) &&
      list(Resource).some((pattern) => matches(pattern, resource)) &&
      conditionHolds(Condition, leadingKeys)
    );
  });
}

function leadingKeysOf(input) {
  if (input.KeyConditionExpression)
    return [input.ExpressionAttributeValues[/= (:\w+)/.exec(input.KeyConditionExpression)[1]].S];
  if (input.RequestItems)
    return Object.values(input.RequestItems)[0].map(({ DeleteRequest }) => DeleteRequest.Key.pk.S);
  return list(input.Key ?? input.Item ?? []).map(({ pk }) => pk.S);
}

/** What IAM is asked when the SDK makes this call. */
export function accessRequestFor({ service, action, input }) {
  if (service === 'sqs') {
    const queue = input.QueueUrl.split('/').at(-1);
    return { action: `sqs:${action.replace(/Batch$/, '')}`, resource: `arn:aws:sqs:${REGION}:${ACCOUNT}:${queue}` };
  }
  const table = input.TableName ?? Object.keys(input.RequestItems)[0];
  const index = input.IndexName ? `/index/${input.IndexName}` : '';
  return {
    action: `dynamodb:${action}`,
    resource: `arn:aws:dynamodb:${REGION}:${ACCOUNT}:table/${table}${index}`,
    leadingKeys: leadingKeysOf(input),
  };
}

/** What functions', queues' and buckets' own policies allow the role. Within one account, that is enough. */
export function resourceStatementsOf(stack, roleId) {
  const roleArn = `arn:aws:iam::${ACCOUNT}:role/${roleId.split('/').at(-1)}`;
  const onFunctions = stack
    .ofType('AWS::Lambda::Permission')
    .filter(({ Principal }) => Principal === roleArn)
    .map(({ Action, FunctionName }) => ({ Effect: 'Allow', Action, Resource: FunctionName }));
  const inPolicies = ['AWS::SQS::QueuePolicy', 'AWS::S3::BucketPolicy']
    .flatMap(stack.ofType)
    .flatMap(({ PolicyDocument }) => PolicyDocument.Statement)
    .filter(({ Principal }) => list(Principal.AWS).includes(roleArn));
  return [...onFunctions, ...inPolicies];
}
