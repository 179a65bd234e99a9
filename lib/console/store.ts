import { useLayoutEffect, useState } from 'preact/hooks';

/** A value that any code can set, and any component can follow. */
export function createStore<Value>(initial: Value) {
  let current = initial;
  const listeners = new Set<(value: Value) => void>();
  return {
    get: () => current,
    set(value: Value) {
      current = value;
      for (const listener of listeners) listener(value);
    },
    useValue(): Value {
      const [value, setValue] = useState(current);
      useLayoutEffect(() => {
        setValue(current);
        listeners.add(setValue);
        return () => listeners.delete(setValue);
      }, []);
      return value;
    },
  };
}
