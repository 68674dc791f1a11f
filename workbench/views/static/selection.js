// What is selected, shared by the panels of one view and, in a notebook, with Python.
// Keys: path, line, offset and token in the prompt; step in the parser; generated in the output. `by` names the key that
// was chosen, and the others follow from it.

export function selectionStore(initial, publish) {
  let listeners = [];
  const store = {
    value: initial ?? {},
    watch(listener) {
      listeners.push(listener);
      listener(store.value);
    },
    receive(value) {
      store.value = value ?? {};
      listeners.forEach((listener) => listener(store.value));
    },
    choose(by, values) {
      store.receive({ by, ...values });
      publish(store.value);
    },
    clear: () => (listeners = []),
  };
  return store;
}

export function chosenKey(selection) {
  const keys = [selection.by, "token", "offset", "path", "line"];
  return keys.find((key) => selection[key] !== null && selection[key] !== undefined);
}

export const isWithin = (path, outer) =>
  Boolean(path) && (path === outer || path.startsWith(`${outer}.`) || path.startsWith(`${outer}[`));
