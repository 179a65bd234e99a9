import avro from 'avsc';
import protobuf from 'protobufjs';

export const avroRecord = (...fields) => ({ type: 'record', name: 'Order', namespace: 'shop', fields });
export const avroSchema = (definition) => ({ type: 'AVRO', definition: JSON.stringify(definition) });
export const protoSchema = (body, syntax = 'proto3') => ({
  type: 'PROTOCOL_BUFFER',
  definition: `syntax = "${syntax}"; message Order { ${body} }`,
});

const order = avroRecord({ name: 'id', type: 'string' }, { name: 'note', type: ['null', 'string'] });
const proto = protoSchema('int64 cents = 1; string note = 2;');
const avroBytes = avro.Type.forSchema(order).toBuffer({ id: 'a', note: 'hello' });
const protoBytes = Buffer.from(
  protobuf.parse(proto.definition).root.lookupType('Order').encode({ cents: 5, note: 'hello' }).finish(),
);

/** For each type and encoding, a message that fits, and one whose field `note` does not. */
export const SAMPLES = [
  {
    schema: avroSchema(order),
    encoding: 'JSON',
    valid: '{"id":"a","note":{"string":"x"}}',
    invalid: '{"id":"a","note":"x"}',
  },
  { schema: avroSchema(order), encoding: 'BINARY', valid: avroBytes, invalid: avroBytes.subarray(0, -1) },
  { schema: proto, encoding: 'JSON', valid: '{"cents":"5","note":"x"}', invalid: '{"note":5}' },
  { schema: proto, encoding: 'BINARY', valid: protoBytes, invalid: protoBytes.subarray(0, -1) },
];
