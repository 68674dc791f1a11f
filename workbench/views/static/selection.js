// What is selected, shared by the panels of one view and, in a notebook, with Python.
//
// A selection is an object with some of these keys:
//   path, line, offset, token   a place in the request, the template, the prompt and its tokens
//   columns                     the first column of a part of that line, and the one after it
//   tokens                      the first token of an image's tile, and the one after its last
//   generated, output_offset    a token and a character of the model's output
//   step                        a step of the parser
//   by                          the key that was chosen, from which the others follow

/** The holder of a view's selection. `publish(value)` hears of each choice made in the view. */
export function selectionStore(initial, publish) {
  let listeners = [];
  const store = {
    value: initial ?? {},

    /** Call `listener(value)` now, and after every change. */
    watch(listener) {
      listeners.push(listener);
      listener(store.value);
    },

    /** Take a selection from outside the view, without publishing it again. */
    receive(value) {
      store.value = value ?? {};
      for (const listener of listeners) listener(store.value);
    },

    /** Select what the user chose. `by` is the key of `values` that they pointed at. */
    choose(by, values) {
      store.receive({ by, ...values });
      publish(store.value);
    },

    forgetListeners() {
      listeners = [];
    },
  };
  return store;
}
