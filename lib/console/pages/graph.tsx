import { formatUnacked } from '../format.js';
import { useBacklogs } from '../loading.js';
import { idOf, isFullName } from '../names.js';
import { linkTo } from '../route.js';
import { diagnose } from '../subscription/diagnosis.js';
import { deliveryOf } from '../subscription/settings.js';
import type { Stats, Subscription } from '../types.js';
import { type GraphEdge, type GraphNode, layOut } from './graph-layout.js';

const [WIDTH, HEIGHT, COLUMN_STEP, ROW_STEP, MARGIN] = [196, 54, 252, 72, 4];
const MAX_LABEL_LENGTH = 20;

const left = ({ column }: GraphNode) => MARGIN + column * COLUMN_STEP;
const top = ({ row }: GraphNode) => MARGIN + row * ROW_STEP;

function Edge({ from, to, isDeadLetter }: GraphEdge) {
  const [x1, y1, x2, y2] = [left(from) + WIDTH, top(from) + HEIGHT / 2, left(to), top(to) + HEIGHT / 2];
  const curve = `M${x1} ${y1}C${x1 + 30} ${y1} ${x2 - 36} ${y2} ${x2 - 6} ${y2}H${x2 - 1}`;
  return <path class={isDeadLetter ? 'edge dead' : 'edge'} d={curve} marker-end="url(#arrow)" />;
}

function Node({ node, stats, isDeadLetter }: { node: GraphNode; stats: Stats | undefined; isDeadLetter: boolean }) {
  const { name, subscription } = node;
  const id = idOf(name);
  const finding = subscription && stats && diagnose(subscription, stats)[0];
  const topicCaption = isDeadLetter ? 'Dead-letter topic' : 'Topic';
  const caption = subscription
    ? `${deliveryOf(subscription)}${stats ? ` · ${formatUnacked(stats)} unacked` : ''}`
    : topicCaption;
  return (
    <a href={isFullName(name) ? linkTo(name) : undefined} class={subscription ? 'node' : 'node topic'}>
      <g transform={`translate(${left(node)} ${top(node)})`}>
        <title>{finding ? `${name}: ${finding.title}` : name}</title>
        <rect width={WIDTH} height={HEIGHT} rx={subscription ? 8 : HEIGHT / 2} />
        <text x={20} y={23}>
          {id.length > MAX_LABEL_LENGTH ? `${id.slice(0, MAX_LABEL_LENGTH - 1)}…` : id}
        </text>
        <text x={20} y={40} class="caption">
          {caption}
        </text>
        {finding && <circle class={finding.tone} cx={WIDTH - 13} cy={13} r={4.5} />}
      </g>
    </a>
  );
}

export function Graph({ topics, subscriptions }: { topics: string[]; subscriptions: Subscription[] }) {
  const backlogs = useBacklogs(subscriptions);
  const { nodes, edges } = layOut(topics, subscriptions);
  const deadLetterTopics = new Set(edges.filter(({ isDeadLetter }) => isDeadLetter).map(({ to }) => to));
  const width = Math.max(...nodes.map(left)) + WIDTH + MARGIN;
  const height = Math.max(...nodes.map(top)) + HEIGHT + MARGIN;
  return (
    <div class="graph">
      <svg width={width} height={height} aria-label="How topics and subscriptions connect">
        <marker id="arrow" markerWidth={5} markerHeight={6} refX={5} refY={3} orient="auto">
          <path d="M0 0L5 3L0 6z" />
        </marker>
        {edges.map((edge) => (
          <Edge key={`${edge.from.name} ${edge.to.name}`} {...edge} />
        ))}
        {nodes.map((node) => (
          <Node key={node.name} node={node} stats={backlogs.get(node.name)} isDeadLetter={deadLetterTopics.has(node)} />
        ))}
      </svg>
    </div>
  );
}
