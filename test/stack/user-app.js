// A user's CDK app: the construct, and a role for each of its grants.
import { App, Stack } from 'aws-cdk-lib';
import { AccountRootPrincipal, Role } from 'aws-cdk-lib/aws-iam';
import { Pombo } from 'pombo/cdk';

const app = new App();
const stack = new Stack(app, 'Pombo');
const pombo = new Pombo(stack, 'Pombo', { pushAllowList: ['127.0.0.1/32'] });
const role = (name) => new Role(stack, name, { assumedBy: new AccountRootPrincipal() });
pombo.grantServe(role('Sidecar'));
pombo.grantAdmin(role('Operator'));
pombo.grantInvoke(role('Worker'));
app.synth();
