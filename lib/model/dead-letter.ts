import type { Delivery } from './delivery.js';
import type { MessageContent } from './messages.js';
import { parseName } from './names.js';

/** The copy of a message that goes to the dead-letter topic, with Google's attributes. */
export function deadLetterCopy(subscription: string, { content, attempt, batch }: Delivery): MessageContent {
  const { project, id } = parseName(subscription, 'subscriptions');
  const attributes = {
    ...content.attributes,
    CloudPubSubDeadLetterSourceDeliveryCount: String(attempt),
    CloudPubSubDeadLetterSourceSubscription: id,
    CloudPubSubDeadLetterSourceSubscriptionProject: project,
    CloudPubSubDeadLetterSourceTopicPublishTime: new Date(batch.publishTimeMs).toISOString().replace('Z', '+00:00'),
  };
  return { data: content.data, orderingKey: content.orderingKey, attributes };
}
