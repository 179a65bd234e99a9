import type { Construct } from 'constructs';

/** JavaScript would let a misspelt prop through, and the resource would be made without that setting. */
export function refuseUnknownProps<Props extends object>(owner: Construct, props: Props, known: (keyof Props)[]): void {
  const unknown = Object.keys(props).find((key) => !known.includes(key as keyof Props));
  if (unknown) throw new Error(`${owner.node.path}: there is no prop "${unknown}". Use ${known.join(', ')}.`);
}
