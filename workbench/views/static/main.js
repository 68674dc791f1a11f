// The entry points, by which a host mounts a view or the request editor.
//
// assets.py joins this module and all that it imports into one script. So a top-level name must be
// unique among the modules, and each import must be of the form `{ name } from "./file.js"`.

import { fill, h } from "./dom.js";
import { requestEditor } from "./request-editor.js";
import { selectionStore } from "./selection.js";
import { templateEditor } from "./template-editor.js";
import { followTheme } from "./theme.js";
import { drawPayload, payloadSourceMap } from "./views.js";

/**
 * Mount a view in `el`. This is anywidget's entry point.
 *
 * The model holds a `payload`, as JSON text, and a `selection`. It is anywidget's own, or anything
 * with its `get`, `set`, `on`, `save_changes` and, optionally, `send`.
 */
function render({ model, el }) {
  const editorColumn = h("div", { hidden: true });
  const viewColumn = h(".stack");
  const root = h(".root", editorColumn, viewColumn);
  const act = model.send && ((action, value) => model.send({ action, value }));
  const selection = selectionStore(model.get("selection"), publishSelection);
  // It outlives each payload, so that typing keeps its caret.
  let editor = null;

  function publishSelection(selected) {
    model.set("selection", selected);
    model.save_changes();
  }

  function updateEditor({ source, revision, data }, map) {
    if (!editor) {
      editor = templateEditor(act);
      fill(editorColumn, editor.node);
    }
    editor.update({ source, revision, prompt: data.prompt, selection, map });
  }

  function scrollToHeader() {
    viewColumn.querySelector("header")?.scrollIntoView({ block: "nearest" });
  }

  function draw() {
    const payload = JSON.parse(model.get("payload") || "{}");
    const map = payloadSourceMap(payload);
    const isEditing = payload.kind === "Editing";
    selection.forgetListeners();
    if (isEditing) updateEditor(payload, map);
    editorColumn.hidden = !isEditing;
    root.classList.toggle("wb-grid", isEditing);
    fill(viewColumn, drawPayload(payload, { selection, map, act }));
    if (payload.title) requestAnimationFrame(scrollToHeader);
  }

  function takeModelSelection() {
    const selected = model.get("selection");
    // The model also reports the selections that this view has published.
    const isEcho = JSON.stringify(selected) === JSON.stringify(selection.value);
    if (!isEcho) selection.receive(selected);
  }

  function takeLeaderSelection(event) {
    selection.receive(event.detail);
    const target = root.querySelector(".wb-editor, [data-panel]") ?? root;
    target.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }

  model.on("change:payload", draw);
  model.on("change:selection", takeModelSelection);
  root.addEventListener("wb-select", takeLeaderSelection);
  followTheme(root);
  fill(el, root);
  draw();
}

/**
 * Mount a view for a host that has no model, and return a function that gives it a new payload.
 *
 * `send({ action, value })` gets what the view asks of the host. `findFollower()` gives the root of
 * another view, which then selects whatever is selected in this one.
 */
function mount(element, payload, { send, findFollower } = {}) {
  const values = { payload, selection: {} };
  const listeners = {};
  const model = {
    get: (name) => values[name],
    set(_name, selected) {
      findFollower?.()?.dispatchEvent(new CustomEvent("wb-select", { detail: selected }));
    },
    save_changes() {},
    on(event, listener) {
      listeners[event] = listener;
    },
    send,
  };

  function update(newPayload) {
    if (newPayload === values.payload) return;
    values.payload = newPayload;
    values.selection = {};
    listeners["change:selection"]();
    listeners["change:payload"]();
  }

  render({ el: element, model });
  return update;
}

/** Mount the request editor. `requestEditor` describes the host and the result. */
function mountRequestEditor(element, host) {
  const root = h(".root.stack.request");
  followTheme(root);
  fill(element, root);
  return requestEditor(root, host);
}

export { mount, mountRequestEditor };
export default { render };
