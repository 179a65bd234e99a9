import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { refresh } from '../loading.js';
import { createStore } from '../store.js';
import { announce, ErrorNote } from './feedback.js';
import { FormValues } from './form-values.js';

const shown = createStore<VNode | undefined>(undefined);
const dismiss = () => shown.set(undefined);
addEventListener('hashchange', dismiss);

export const DialogHost = () => shown.useValue() ?? null;

type Tone = 'primary' | 'danger';

export function DialogButton({ label, tone, children }: { label: string; tone?: Tone; children: VNode }) {
  return (
    <button type="button" class={tone} onClick={() => shown.set(children)}>
      {label}
    </button>
  );
}

interface FormDialogProps {
  title: string;
  action: string;
  tone?: Tone;
  children: ComponentChildren;
  /** Resolves to the sentence that reports success. `initial` is what the form held when it opened. */
  onSubmit(values: FormValues, initial: FormValues): Promise<string>;
}

export function FormDialog({ title, action, tone = 'primary', children, onSubmit }: FormDialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const initial = useRef<FormValues>(null);
  const [isBusy, setBusy] = useState(false);
  const [error, setError] = useState<Error>();
  const read = () => new FormValues(new FormData(dialog.current?.querySelector('form') ?? undefined));
  const close = () => dialog.current?.close();
  useLayoutEffect(() => {
    dialog.current?.showModal();
    initial.current = read();
  }, []);

  async function submit(event: Event) {
    event.preventDefault();
    setBusy(true);
    setError(undefined);
    try {
      announce(await onSubmit(read(), initial.current ?? read()));
      close();
      refresh();
    } catch (failure) {
      setError(failure as Error);
    }
    setBusy(false);
  }

  return (
    <dialog ref={dialog} onClose={dismiss} aria-label={title}>
      <form onSubmit={submit}>
        <h2>{title}</h2>
        <div class="fields">{children}</div>
        <ErrorNote error={error} />
        <footer>
          <button type="button" onClick={close}>
            Cancel
          </button>
          <button type="submit" class={`solid ${tone}`} disabled={isBusy}>
            {action}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

/** A button that asks before it acts. The dialog opens with the focus on Cancel. */
export function ConfirmButton({ action, children, ...dialog }: Omit<FormDialogProps, 'tone'>) {
  return (
    <DialogButton label={action} tone="danger">
      <FormDialog {...dialog} action={action} tone="danger">
        <p>{children}</p>
      </FormDialog>
    </DialogButton>
  );
}
