// A user's CDK app: the construct, and a role for each of its grants.
import { App, Stack } from 'aws-cdk-lib';
import { AccountRootPrincipal, Role } from 'aws-cdk-lib/aws-iam';
import { Pombo } from 'pombo/cdk';

const app = new App();
const stack = new Stack(app, 'Pombo');
const role = (name) => new Role(stack, name, { assumedBy: new AccountRootPrincipal() });
const worker = role('Worker');
const config = {
  project: 'shop',
  schemas: [{ name: 'order', type: 'AVRO', definition: '"int"' }],
  topics: [{ name: 'orders', messageRetentionDuration: '1d', schemaSettings: { schema: 'order', encoding: 'JSON' } }],
  subscriptions: [{ name: 'billing', topic: 'orders', ackDeadlineSeconds: 30, retainAckedMessages: true }],
  bindings: [{ role: 'roles/pubsub.editor', members: [`aws:${worker.roleArn}`] }],
};
const pombo = new Pombo(stack, 'Pombo', { pushAllowList: ['127.0.0.1/32'], config });
pombo.grantServe(role('Sidecar'));
pombo.grantAdmin(role('Operator'));
pombo.grantInvoke(worker);
app.synth();
