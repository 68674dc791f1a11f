// How Gradio's HTML components mount the views and the editors.
//
// mount.py joins the modules of this folder into one, so their top-level names must be unique. Each
// `host…` function gets what Gradio gives to `js_on_load`, and the options of `mount.component`.

import { mount, mountCodeEditor, mountRequestEditor } from "../../views/static/main.js";
import { grip } from "../../views/static/split.js";
import { watchPage } from "./page-state.js";
import { keepTyped } from "./saving.js";
import { sendSlot, setSlot, watchMessages, watchSlot } from "./slots.js";
import { takeTypedTemplate } from "./template-field.js";
import { pushStep } from "./undo.js";

/** Let the user resize the pane that holds an element, unless it is the main one. */
function makeResizable(element) {
  const pane = element.closest(".pane");
  if (!pane || pane.dataset.hasGrip) return;
  pane.dataset.hasGrip = "true";
  if (pane.matches(".left-pane")) {
    pane.after(grip(pane, { label: "Resize the left pane" }));
  } else if (pane.matches(".bottom-pane")) {
    pane.before(grip(pane, { axis: "y", side: "after", label: "Resize the lower pane" }));
  }
}

/** Tell the stylesheet what is empty. To find that with `:has` would slow every redraw. */
function markEmptiness(element, isEmpty, fillsPane) {
  element.closest(".block").toggleAttribute("data-empty", isEmpty);
  if (!fillsPane) return;
  const pane = element.closest(".pane");
  pane.toggleAttribute("data-empty", isEmpty);
  if (pane.matches(".bottom-pane")) pane.previousElementSibling.hidden = isEmpty;
  if (pane.matches(".main-pane")) pane.parentElement.toggleAttribute("data-no-main", isEmpty);
}

/** Mount a view. `mount.view` describes the options. */
export function hostView({ element, props, trigger, watch }, { fills, followerId, slots }) {
  function send(message) {
    const { action, value } = message;
    if (action === "edit") {
      takeTypedTemplate(value);
    } else if (action === "fix") {
      sendSlot("fix", value);
    } else if (slots[action]) {
      setSlot(slots[action], String(value ?? ""));
    } else {
      trigger("input", message);
    }
  }

  const findFollower = followerId && (() => document.querySelector(`#${followerId} .wb-root`));
  const update = mount(element.firstElementChild, props.value, { send, findFollower });
  let shown = props.value;
  element.querySelector(".wb-root").classList.toggle("wb-fill", fills);
  makeResizable(element);
  markEmptiness(element, !shown, fills);
  watch("value", () => {
    if (props.value === shown) return;
    shown = props.value;
    markEmptiness(element, !shown, fills);
    update(shown);
    if (slots.choice) setSlot(slots.choice, "0");
  });
}

/** Mount the request editor. */
export function hostRequestEditor({ element, props, watch, server }) {
  const update = mountRequestEditor(element.firstElementChild, {
    send(text) {
      props.value = text;
      keepTyped("request", text);
    },
    remember: (text) => pushStep({ request: text }),
    normalise: (text) => server.normalise(text),
  });
  makeResizable(element);
  update(props.value);
  watch("value", () => update(props.value));
}

/** Mount an editor of code. Typing fires the component's `input` event. */
export function hostCodeEditor({ element, props, trigger, watch }, { errorSlot, ...options }) {
  let error = null;

  function send(text) {
    props.value = text;
    trigger("input");
  }

  const update = mountCodeEditor(element.firstElementChild, { ...options, send });
  makeResizable(element);
  update(props.value);
  watch("value", () => update(props.value, error));
  if (!errorSlot) return;
  watchSlot(errorSlot, (message) => {
    error = message ? { message } : null;
    update(props.value, error);
  });
}

function bytesOfBase64(text) {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/** Make the browser save a file. */
function download({ name, text, is_base64: isBase64 }) {
  const content = isBase64 ? bytesOfBase64(text) : text;
  const link = document.createElement("a");
  link.download = name;
  link.href = URL.createObjectURL(new Blob([content]));
  link.click();
}

watchMessages("file", download);
// The stylesheet shows the boxes that the Tokens tab, a side of the Diff tab and a server need.
watchPage((values) => {
  const { dataset } = document.body;
  const shown = {
    tokensSource: values.tokens_source,
    diffLeft: values.diff_left,
    diffRight: values.diff_right,
    modelKind: /^\s*https?:\/\//i.test(values.model) ? "server" : "local",
  };
  for (const [name, value] of Object.entries(shown)) {
    if (dataset[name] !== value) dataset[name] = value;
  }
});
