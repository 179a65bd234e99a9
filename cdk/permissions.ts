import type { ITable } from 'aws-cdk-lib/aws-dynamodb';
import { Grant, type IGrantable } from 'aws-cdk-lib/aws-iam';
import type { IQueue } from 'aws-cdk-lib/aws-sqs';
import { KEY_PREFIX, TABLE } from '../lib/store/table-definition.js';

type ItemKind = keyof typeof KEY_PREFIX;
type WriteAction = 'PutItem' | 'UpdateItem' | 'DeleteItem' | 'BatchWriteItem';

/** What a role may do to the table, by the kind of item. */
export interface TableAccess {
  read: ItemKind[];
  dueIndex?: boolean;
  write: Partial<Record<WriteAction, ItemKind[]>>;
}

export const TABLE_ACCESS = {
  publisher: {
    read: ['resource', 'backlog'],
    write: { PutItem: ['body', 'entry'], UpdateItem: ['counter'] },
  },
  subscriber: {
    read: ['resource', 'entry', 'body'],
    dueIndex: true,
    write: { PutItem: ['resource'], UpdateItem: ['entry', 'backlog'], DeleteItem: ['entry'] },
  },
  admin: {
    read: ['resource', 'backlog'],
    write: { PutItem: ['resource', 'backlog'], UpdateItem: ['resource', 'backlog'], DeleteItem: ['resource'] },
  },
  maintenance: {
    read: ['resource', 'entry'],
    dueIndex: true,
    write: { UpdateItem: ['resource', 'backlog'], DeleteItem: ['resource', 'backlog'], BatchWriteItem: ['entry'] },
  },
} satisfies Record<string, TableAccess>;

/** `pombo serve --stack` does the work of all three API functions. */
export const SERVE_ACCESS = [TABLE_ACCESS.publisher, TABLE_ACCESS.subscriber, TABLE_ACCESS.admin];

export function grantTable(grantee: IGrantable, table: ITable, access: TableAccess): void {
  const grant = (actions: string[], kinds: ItemKind[]) =>
    Grant.addToPrincipal({
      grantee,
      actions: actions.map((action) => `dynamodb:${action}`),
      resourceArns: [table.tableArn],
      conditions: {
        'ForAllValues:StringLike': { 'dynamodb:LeadingKeys': kinds.map((kind) => `${KEY_PREFIX[kind]}*`) },
      },
    });
  grant(['GetItem', 'Query'], access.read);
  for (const [action, kinds] of Object.entries(access.write)) grant([action], kinds);
  if (access.dueIndex) {
    const resourceArns = [`${table.tableArn}/index/${TABLE.dueIndex.name}`];
    Grant.addToPrincipal({ grantee, actions: ['dynamodb:Query'], resourceArns });
  }
}

export function grantWakeUps(grantee: IGrantable, queue: IQueue): void {
  Grant.addToPrincipal({ grantee, actions: ['sqs:SendMessage'], resourceArns: [queue.queueArn] });
}
