// A shop whose services each have a stack of their own, and talk through one topic.
import { fileURLToPath } from 'node:url';
import { App, Duration, Stack, Validations } from 'aws-cdk-lib';
import { ContainerImage, FargateTaskDefinition, LogDrivers } from 'aws-cdk-lib/aws-ecs';
import { Runtime } from 'aws-cdk-lib/aws-lambda';
import { NodejsFunction } from 'aws-cdk-lib/aws-lambda-nodejs';
import { Queue } from 'aws-cdk-lib/aws-sqs';
import { AwsSolutionsChecks } from 'cdk-nag';
import { Pombo, Subscription, Topic } from 'pombo/cdk';

const app = new App({ context: { '@aws-cdk/core:validateAgainstDefaultRules': true } });

const createFunction = (stack, id, file) =>
  new NodejsFunction(stack, id, {
    entry: fileURLToPath(new URL(`handlers/${file}`, import.meta.url)),
    runtime: Runtime.NODEJS_24_X,
    memorySize: 512,
    timeout: Duration.seconds(20),
  });

const pombo = new Pombo(new Stack(app, 'Pombo'), 'Pombo');

const messaging = new Stack(app, 'Messaging');
const orders = new Topic(messaging, 'Orders', { pombo, project: 'shop', name: 'orders' });

// A function publishes.
const checkout = new Stack(app, 'Checkout');
const checkoutFunction = createFunction(checkout, 'CheckoutFunction', 'checkout.js');
orders.grantPublish(checkoutFunction);

// A function is called with each message.
const mail = new Stack(app, 'Mail');
const mailFunction = createFunction(mail, 'MailFunction', 'mail.js');
new Subscription(mail, 'Mailer', { topic: orders, name: 'mailer', target: mailFunction });

// A queue is sent each message.
const warehouse = new Stack(app, 'Warehouse');
const pickingQueue = new Queue(warehouse, 'PickingQueue', { enforceSSL: true });
new Subscription(warehouse, 'Picking', { topic: orders, name: 'picking', target: pickingQueue });

// A container streams, with an unchanged Pub/Sub client. Put your own image here.
const backOffice = new Stack(app, 'BackOffice');
const task = new FargateTaskDefinition(backOffice, 'BillingTask');
task.addContainer('Billing', {
  image: ContainerImage.fromRegistry('example.com/shop/billing'),
  logging: LogDrivers.awsLogs({ streamPrefix: 'billing' }),
});
const billing = new Subscription(backOffice, 'Billing', { topic: orders, name: 'billing' });
billing.grantConsume(task.taskRole);
pombo.addSidecar(task);

const acknowledge = (construct, rule, reason) =>
  Validations.of(construct).acknowledge({ id: `AwsSolutions-${rule}`, reason });
for (const lambda of [checkoutFunction, mailFunction]) {
  acknowledge(lambda, 'IAM4', "AWS's basic policy only lets the function write its log.");
  acknowledge(lambda, 'L1', 'Node 24 is a long-term release.');
}
for (const caller of [checkoutFunction, task.taskRole])
  acknowledge(caller, 'IAM5', "It may call any path under /iam/v1, where Pub/Sub's own policies decide.");
acknowledge(task, 'ECS2', 'The variables hold only addresses.');
acknowledge(task.executionRole, 'IAM5', 'Logging in to ECR, for the sidecar, is not tied to a resource.');
acknowledge(pickingQueue, 'SQS3', 'The example has no consumer that could fail.');
Validations.of(app).addPlugins(new AwsSolutionsChecks(app));
app.synth();
