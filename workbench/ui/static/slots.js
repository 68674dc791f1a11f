// The slots that `mount.slot` puts in the page: texts that both this code and Python can set.

const mountedSlots = new Map();

function slotEntry(name) {
  if (!mountedSlots.has(name)) mountedSlots.set(name, Promise.withResolvers());
  return mountedSlots.get(name);
}

/** Mount a slot. */
export function hostSlot({ element, props, trigger, watch }, { name }) {
  slotEntry(name).resolve({ element, props, trigger, watch });
}

/** A promise of a slot's component. Gradio mounts them in no fixed order. */
export function slotNamed(name) {
  return slotEntry(name).promise;
}

export async function setSlot(name, value) {
  (await slotNamed(name)).props.value = value;
}

/** Set a slot, and fire its `input` event. */
export async function sendSlot(name, value) {
  const { props, trigger } = await slotNamed(name);
  props.value = value;
  trigger("input");
}

/** Call `listener(value)` whenever a slot gets another value. */
export async function watchSlot(name, listener) {
  const { props, watch } = await slotNamed(name);
  let known = props.value;
  watch("value", () => {
    if (props.value === known) return;
    known = props.value;
    listener(known);
  });
}

/** Call `listener(content)` for each `mount.message` that Python puts in a slot. */
export function watchMessages(name, listener) {
  watchSlot(name, (value) => listener(JSON.parse(value).content));
}
