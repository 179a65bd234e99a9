// Form fields. They keep their own values, which `FormValues` reads on submit.
import type { ComponentChildren } from 'preact';
import { useId, useState } from 'preact/hooks';
import { useList } from '../loading.js';
import { idOf, shortName } from '../names.js';
import type { Collection, Pairs } from '../types.js';

interface FieldProps {
  name: string;
  label: string;
  hint?: string;
  initial?: string;
  placeholder?: string;
  required?: boolean;
}

function useControl({ name, label, hint, required }: FieldProps) {
  const id = useId();
  const labelled = (control: ComponentChildren) => (
    <div class="field">
      <label for={id}>{label}</label>
      {control}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
  return { labelled, shared: { id, name, required, spellcheck: false, 'aria-describedby': hint && `${id}-hint` } };
}

export function TextField(props: FieldProps & { list?: string }) {
  const { labelled, shared } = useControl(props);
  const { initial, placeholder, list } = props;
  return labelled(
    <input {...shared} defaultValue={initial} placeholder={placeholder} list={list} autocomplete="off" />,
  );
}

export function NumberField(props: FieldProps) {
  const { labelled, shared } = useControl(props);
  return labelled(<input {...shared} type="number" defaultValue={props.initial} placeholder={props.placeholder} />);
}

export function TimeField(props: FieldProps) {
  const { labelled, shared } = useControl(props);
  return labelled(<input {...shared} type="datetime-local" step={1} defaultValue={props.initial} />);
}

export function CodeField(props: FieldProps) {
  const { labelled, shared } = useControl(props);
  return labelled(<textarea {...shared} rows={8} defaultValue={props.initial} placeholder={props.placeholder} />);
}

export function SelectField(props: FieldProps & { options: Pairs }) {
  const { labelled, shared } = useControl(props);
  const [chosen, choose] = useState(props.initial ?? Object.keys(props.options)[0]);
  return labelled(
    <select {...shared} value={chosen} onChange={(event) => choose(event.currentTarget.value)}>
      {Object.entries(props.options).map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>,
  );
}

export const IdField = ({ label }: { label: string }) => (
  <TextField
    name="id"
    label={label}
    hint="3 to 255 letters, digits and - _ . ~ + %, starting with a letter."
    required
  />
);

/** Suggests the project's resources, and takes the full name of one elsewhere. */
export function ResourceField({
  parent,
  collection,
  ...props
}: FieldProps & { parent: string; collection: Collection }) {
  const listId = useId();
  const { value: resources = [] } = useList(parent, collection);
  const initial = props.initial && shortName(parent, props.initial);
  return (
    <>
      <TextField {...props} initial={initial} list={listId} placeholder="An id, or a full name" required />
      <datalist id={listId}>
        {resources.map(({ name }) => (
          <option key={name} value={idOf(name)} />
        ))}
      </datalist>
    </>
  );
}

/** A checkbox. Its children are the fields that apply while it is on. */
export function Toggle(props: {
  name: string;
  label: string;
  hint?: string;
  initial?: unknown;
  children?: ComponentChildren;
}) {
  const [isOn, setOn] = useState(Boolean(props.initial));
  return (
    <div class="toggle">
      <label>
        <input type="checkbox" name={props.name} checked={isOn} onChange={() => setOn(!isOn)} />
        {props.label}
      </label>
      {props.hint && <small>{props.hint}</small>}
      {isOn && props.children && <div class="fields">{props.children}</div>}
    </div>
  );
}

export const DataField = () => (
  <>
    <CodeField name="data" label="Data" placeholder='{"order": 1042}' />
    <Toggle name="isBase64" label="Binary, written in base64" />
  </>
);

export function PairsField({ name, noun, initial = {} }: { name: string; noun: string; initial?: Pairs }) {
  const [rows, setRows] = useState(Object.entries(initial));
  return (
    <fieldset class="pairs">
      <legend>{noun}s</legend>
      {rows.map((row) => (
        <div key={row}>
          <input name={`${name}.key`} aria-label={`${noun} key`} placeholder="key" defaultValue={row[0]} />
          <input name={`${name}.value`} aria-label={`${noun} value`} placeholder="value" defaultValue={row[1]} />
          <button type="button" onClick={() => setRows(rows.filter((other) => other !== row))}>
            Remove
          </button>
        </div>
      ))}
      <button type="button" onClick={() => setRows([...rows, ['', '']])}>
        Add {noun.toLowerCase()}
      </button>
    </fieldset>
  );
}
