import { type Topic, TopicSchema } from './gen/google/pubsub/v1/pubsub_pb.js';
import { parseName } from './names.js';
import type { Resource } from './resource.js';
import { checkLabels, type FieldRules, supportedSettings } from './settings.js';

export type TopicRecord = Resource<Topic>;

export const TOPIC_FIELDS: FieldRules = {
  mutable: ['labels'],
  fixed: ['name'],
  ignored: ['state', 'satisfies_pzs'],
};

/** The settings to store for a requested topic. */
export function topicSettings(requested: Topic): Topic {
  parseName(requested.name, 'topics');
  const settings = supportedSettings(TopicSchema, requested, TOPIC_FIELDS);
  checkLabels(settings.labels);
  return settings;
}
