import type { DescMessage, DescMethod, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import { Publisher, Subscriber } from '../model/gen/google/pubsub/v1/pubsub_pb.js';
import { SchemaService } from '../model/gen/google/pubsub/v1/schema_pb.js';
import { Operations } from '../model/gen/pombo/v1/pombo_pb.js';
import { acknowledge, modifyAckDeadline } from '../service/acks.js';
import type { Call, Context } from '../service/context.js';
import { publish } from '../service/publish.js';
import { pull } from '../service/pull.js';
import { rotatePushKey } from '../service/push-keys.js';
import * as schemas from '../service/schemas.js';
import { seek } from '../service/seek.js';
import * as snapshots from '../service/snapshots.js';
import { type Stream, streamingPull } from '../service/streaming-pull.js';
import * as subscriptions from '../service/subscriptions.js';
import * as topics from '../service/topics.js';

type Handler<Input extends DescMessage, Output extends DescMessage> = (
  context: Context,
  request: MessageShape<Input>,
  call: Call,
  // biome-ignore lint/suspicious/noConfusingVoidType: a handler whose reply is empty returns nothing
) => Promise<MessageInitShape<Output> | void>;

type StreamHandler<Input extends DescMessage, Output extends DescMessage> = (
  context: Context,
  stream: Stream<MessageShape<Input>, MessageInitShape<Output>>,
  call: Call,
) => Promise<void>;

export interface UnaryMethod {
  rpc: DescMethod;
  handle: Handler<DescMessage, DescMessage>;
}

export interface StreamMethod {
  rpc: DescMethod;
  handleStream: StreamHandler<DescMessage, DescMessage>;
}

export type Method = UnaryMethod | StreamMethod;

function method<Input extends DescMessage, Output extends DescMessage>(
  rpc: DescMethod & { input: Input; output: Output },
  handle: Handler<Input, Output>,
): Method {
  return { rpc, handle: handle as unknown as UnaryMethod['handle'] };
}

function streamMethod<Input extends DescMessage, Output extends DescMessage>(
  rpc: DescMethod & { input: Input; output: Output },
  handleStream: StreamHandler<Input, Output>,
): Method {
  return { rpc, handleStream: handleStream as unknown as StreamMethod['handleStream'] };
}

/** Every RPC of Google's API and of Pombo's own, and what answers it. Both transports are built from this list. */
export const METHODS: readonly Method[] = [
  method(Publisher.method.createTopic, topics.createTopic),
  method(Publisher.method.getTopic, topics.getTopic),
  method(Publisher.method.updateTopic, topics.updateTopic),
  method(Publisher.method.deleteTopic, topics.deleteTopic),
  method(Publisher.method.listTopics, topics.listTopics),
  method(Publisher.method.listTopicSubscriptions, topics.listTopicSubscriptions),
  method(Publisher.method.listTopicSnapshots, topics.listTopicSnapshots),
  method(Publisher.method.publish, publish),
  method(Publisher.method.detachSubscription, subscriptions.detachSubscription),
  method(Subscriber.method.createSubscription, subscriptions.createSubscription),
  method(Subscriber.method.getSubscription, subscriptions.getSubscription),
  method(Subscriber.method.updateSubscription, subscriptions.updateSubscription),
  method(Subscriber.method.deleteSubscription, subscriptions.deleteSubscription),
  method(Subscriber.method.listSubscriptions, subscriptions.listSubscriptions),
  method(Subscriber.method.modifyPushConfig, subscriptions.modifyPushConfig),
  method(Subscriber.method.pull, pull),
  streamMethod(Subscriber.method.streamingPull, streamingPull),
  method(Subscriber.method.acknowledge, acknowledge),
  method(Subscriber.method.modifyAckDeadline, modifyAckDeadline),
  method(Subscriber.method.createSnapshot, snapshots.createSnapshot),
  method(Subscriber.method.getSnapshot, snapshots.getSnapshot),
  method(Subscriber.method.updateSnapshot, snapshots.updateSnapshot),
  method(Subscriber.method.deleteSnapshot, snapshots.deleteSnapshot),
  method(Subscriber.method.listSnapshots, snapshots.listSnapshots),
  method(Subscriber.method.seek, seek),
  method(SchemaService.method.createSchema, schemas.createSchema),
  method(SchemaService.method.getSchema, schemas.getSchema),
  method(SchemaService.method.listSchemas, schemas.listSchemas),
  method(SchemaService.method.listSchemaRevisions, schemas.listSchemaRevisions),
  method(SchemaService.method.commitSchema, schemas.commitSchema),
  method(SchemaService.method.rollbackSchema, schemas.rollbackSchema),
  method(SchemaService.method.deleteSchemaRevision, schemas.deleteSchemaRevision),
  method(SchemaService.method.deleteSchema, schemas.deleteSchema),
  method(SchemaService.method.validateSchema, schemas.validateSchema),
  method(SchemaService.method.validateMessage, schemas.validateMessage),
  method(Operations.method.rotatePushKey, rotatePushKey),
];
