import type { Construct } from 'constructs';
import { refuseUnknownProps } from './props.js';
import { PubSubResource, type RemovalProps, type ResourceAttributes } from './resource.js';

export interface SchemaProps extends ResourceAttributes, RemovalProps {
  readonly type: 'AVRO' | 'PROTOCOL_BUFFER';
  /** A change commits a new revision, which must be compatible with the earlier ones. */
  readonly definition: string;
}

/** A schema, whether it is declared here or exists already. */
export class SchemaReference extends PubSubResource {
  readonly kind = 'schema';

  constructor(scope: Construct, id: string, attributes: ResourceAttributes) {
    super(scope, id, 'schemas', attributes);
  }
}

export class Schema extends SchemaReference {
  /** Refers to a schema that exists. */
  static fromName(scope: Construct, id: string, attributes: ResourceAttributes): SchemaReference {
    return new SchemaReference(scope, id, attributes);
  }

  constructor(scope: Construct, id: string, props: SchemaProps) {
    super(scope, id, props);
    refuseUnknownProps(this, props, ['pombo', 'project', 'name', 'type', 'definition', 'removalPolicy']);
    this.declare({ type: props.type, definition: props.definition }, props);
  }
}
