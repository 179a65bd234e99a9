import { list } from '../api.js';
import { plural } from '../format.js';
import { SaveSubscriptionButton } from '../forms/subscription.js';
import { SaveTopicButton } from '../forms/topic.js';
import { useLoad } from '../loading.js';
import { idOf } from '../names.js';
import { Await, Empty } from '../ui/feedback.js';
import { Card, Page } from '../ui/layout.js';
import { Graph } from './graph.js';

const LEGEND = (
  <>
    <span class="badge good">Caught up</span>
    <span class="badge info">Moving</span>
    <span class="badge warn">Held up</span>
    <span class="badge bad">Failing</span>
  </>
);

export function OverviewPage({ parent }: { parent: string }) {
  const loaded = useLoad(parent, () => Promise.all([list(parent, 'topics'), list(parent, 'subscriptions')]));
  const createTopic = <SaveTopicButton parent={parent} />;
  const actions = Boolean(loaded.value?.[0].length) && (
    <>
      {createTopic}
      <SaveSubscriptionButton parent={parent} />
    </>
  );
  return (
    <Page title="Overview" subtitle={`How messages flow through ${idOf(parent)}.`} actions={actions}>
      <Await loaded={loaded}>
        {([topics, subscriptions]) =>
          topics.length + subscriptions.length > 0 ? (
            <Card
              title={`${plural(topics.length, 'topic')} and ${plural(subscriptions.length, 'subscription')}`}
              actions={LEGEND}
            >
              <Graph topics={topics.map(({ name }) => name)} subscriptions={subscriptions} />
              <small>
                Dashed lines carry messages that failed too often. Open a subscription to see what it holds, and why.
              </small>
            </Card>
          ) : (
            <Empty title="Start with a topic" action={createTopic} command="pombo topics create orders">
              Publishers send messages to a topic. Each of its subscriptions keeps a copy until a consumer acks it. This
              page will show how yours connect.
            </Empty>
          )
        }
      </Await>
    </Page>
  );
}
