import { Duration, RemovalPolicy, Stack } from 'aws-cdk-lib';
import type { HttpApi } from 'aws-cdk-lib/aws-apigatewayv2';
import type { Table } from 'aws-cdk-lib/aws-dynamodb';
import { Rule, Schedule } from 'aws-cdk-lib/aws-events';
import { LambdaFunction as LambdaTarget } from 'aws-cdk-lib/aws-events-targets';
import { Grant, type IGrantable } from 'aws-cdk-lib/aws-iam';
import { type FunctionOptions, type Function as LambdaFunction, RecursiveLoop } from 'aws-cdk-lib/aws-lambda';
import { SqsEventSource } from 'aws-cdk-lib/aws-lambda-event-sources';
import { RetentionDays } from 'aws-cdk-lib/aws-logs';
import type { Queue } from 'aws-cdk-lib/aws-sqs';
import { Construct } from 'constructs';
import { ADMIN_PREFIX } from '../lib/api/gateway-routes.js';
import { STORAGE_VARIABLES } from '../lib/store/deployment-names.js';
import { createApi } from './api.js';
import { createFunction } from './functions.js';
import { createOutputs } from './outputs.js';
import { grantTable, grantWakeUps, SERVE_ACCESS, TABLE_ACCESS } from './permissions.js';
import { createTable, createWakeUpQueue } from './storage.js';

export type FunctionName = keyof typeof TABLE_ACCESS;

export interface PomboProps {
  /** What becomes of the table when the stack is deleted. @default RemovalPolicy.RETAIN */
  readonly removalPolicy?: RemovalPolicy;
  /** @default RetentionDays.ONE_MONTH */
  readonly logRetention?: RetentionDays;
  /** Of each function. @default 512 */
  readonly memorySizeMb?: number;
  /** By function. @default none, since a new account has too little concurrency to reserve any */
  readonly reservedConcurrency?: Partial<Record<FunctionName, number>>;
  /** The outputs have fixed names, so only one Pombo in a stack can have them. @default true */
  readonly outputs?: boolean;
}

/** Just inside the gateway's own limit, so that a slow call is logged as the function's. */
const API_TIMEOUT = Duration.seconds(28);
const MAINTENANCE_TIMEOUT = Duration.minutes(1);

/** Pub/Sub's v1 API on API Gateway, Lambda, DynamoDB and SQS. */
export class Pombo extends Construct {
  readonly api: HttpApi;
  readonly table: Table;
  readonly maintenanceQueue: Queue;
  readonly functions: Record<FunctionName, LambdaFunction>;

  constructor(scope: Construct, id: string, props: PomboProps = {}) {
    super(scope, id);
    const logRetention = props.logRetention ?? RetentionDays.ONE_MONTH;
    this.table = createTable(this, props.removalPolicy ?? RemovalPolicy.RETAIN);
    this.maintenanceQueue = createWakeUpQueue(this, 'Maintenance', MAINTENANCE_TIMEOUT);
    const storage = { tableName: this.table.tableName, maintenanceQueueUrl: this.maintenanceQueue.queueUrl };

    const addFunction = (name: FunctionName, options: FunctionOptions) => {
      const lambda = createFunction(this, name, logRetention, {
        memorySize: props.memorySizeMb ?? 512,
        reservedConcurrentExecutions: props.reservedConcurrency?.[name],
        environment: Object.fromEntries(
          Object.entries(storage).map(([key, value]) => [STORAGE_VARIABLES[key as keyof typeof storage], value]),
        ),
        ...options,
      });
      grantTable(lambda, this.table, TABLE_ACCESS[name]);
      return lambda;
    };
    this.functions = {
      publisher: addFunction('publisher', { timeout: API_TIMEOUT }),
      subscriber: addFunction('subscriber', { timeout: API_TIMEOUT }),
      admin: addFunction('admin', { timeout: API_TIMEOUT }),
      // A long job queues its own next step, which Lambda would cut off after 16. Each step needs progress to go on.
      maintenance: addFunction('maintenance', { timeout: MAINTENANCE_TIMEOUT, recursiveLoop: RecursiveLoop.ALLOW }),
    };
    const { subscriber, admin, maintenance } = this.functions;
    for (const sender of [subscriber, admin, maintenance]) grantWakeUps(sender, this.maintenanceQueue);

    maintenance.addEventSource(new SqsEventSource(this.maintenanceQueue, { reportBatchItemFailures: true }));
    new Rule(this, 'Sweep', { schedule: Schedule.rate(Duration.minutes(1)), targets: [new LambdaTarget(maintenance)] });
    this.api = createApi(this, this.functions, logRetention);
    if (props.outputs ?? true) createOutputs(this, { apiUrl: this.api.apiEndpoint, ...storage });
  }

  /** Lets the grantee run `pombo serve --stack`, which reads and changes the data directly. */
  grantServe(grantee: IGrantable): Grant {
    grantTable(grantee, this.table, SERVE_ACCESS);
    grantWakeUps(grantee, this.maintenanceQueue);
    const resourceArns = [Stack.of(this).stackId];
    return Grant.addToPrincipal({ grantee, actions: ['cloudformation:DescribeStacks'], resourceArns });
  }

  /** Lets the grantee call `/admin/v1/...`, where every method is allowed on every resource. */
  grantAdmin(grantee: IGrantable): Grant {
    const arn = Stack.of(this).formatArn({
      service: 'execute-api',
      resource: this.api.apiId,
      resourceName: `$default/*${ADMIN_PREFIX}/v1/*`,
    });
    return Grant.addToPrincipal({ grantee, actions: ['execute-api:Invoke'], resourceArns: [arn] });
  }
}
