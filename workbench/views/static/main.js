// The entry points, by which a host mounts a view or the request editor.
//
// assets.py joins this module and all that it imports into one script. So a top-level name must be
// unique among the modules, and each import must be of the form `{ name } from "./file.js"`.

import { codeEditor } from "./code-editor.js";
import { withActions } from "./components.js";
import { fill, h } from "./dom.js";
import { editMemory } from "./editing.js";
import { listenForIdleArrows } from "./idle-arrows.js";
import { fillPanes } from "./pane.js";
import { requestEditor } from "./request-editor.js";
import { selectionStore } from "./selection.js";
import { grip } from "./split.js";
import { templateEditor } from "./template-editor.js";
import { followTheme } from "./theme.js";
import { transferButtons } from "./transfer.js";
import { drawPayload, payloadSourceMap } from "./views.js";

/**
 * Mount a view in `el`. This is anywidget's entry point.
 *
 * The model holds a `payload`, as JSON text, and a `selection`. It is anywidget's own, or anything
 * with its `get`, `set`, `on`, `save_changes` and, optionally, `send`.
 * With `resetsSelection`, a new payload starts with nothing selected.
 */
function render({ model, el, resetsSelection = false }) {
  const editorColumn = h(".editor-column", { hidden: true });
  const viewColumn = h(".stack");
  const root = h(".root", editorColumn, viewColumn);
  const act = model.send && ((action, value) => model.send({ action, value }));
  const selection = selectionStore(model.get("selection"), publishSelection);
  const rememberEdit = editMemory();
  // It outlives each payload, so that typing keeps its caret.
  let editor = null;
  let parsedOutput = null;

  function publishSelection(selected) {
    model.set("selection", selected);
    model.save_changes();
  }

  function updateEditor({ source, revision, data }, map) {
    if (!editor) {
      editor = templateEditor(act);
      fill(editorColumn, editor.node);
      editorColumn.after(grip(editorColumn, { label: "Resize the editor" }));
    }
    editor.update({ source, revision, data, selection, map });
  }

  function scrollToHeader() {
    viewColumn.querySelector("header")?.scrollIntoView({ block: "nearest" });
  }

  /** Give the prompt in a new render the size to which the user dragged the last one. */
  function keepPromptSize(screen) {
    const promptPanel = (element) => element.querySelector("[data-panel=prompt]");
    promptPanel(screen)?.setAttribute("style", promptPanel(viewColumn)?.style.cssText ?? "");
  }

  /** Another parse of the same output stays at its step. */
  function resetSelection({ kind, data }) {
    const output = kind === "Parse" ? data.text : null;
    if (output === null || output !== parsedOutput) selection.receive({});
    parsedOutput = output;
  }

  function draw() {
    let payload = JSON.parse(model.get("payload") || "{}");
    const isEditing = payload.kind === "Editing";
    if (isEditing) payload = rememberEdit(payload);
    const map = payloadSourceMap(payload);
    selection.forgetListeners();
    if (resetsSelection) resetSelection(payload);
    if (isEditing) updateEditor(payload, map);
    editorColumn.hidden = !isEditing;
    root.classList.toggle("wb-editing", isEditing);
    const content = drawPayload(payload, { selection, map, act });
    if (isEditing) keepPromptSize(content[0]);
    fillPanes(viewColumn, content, { keepsScroll: isEditing });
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
  listenForIdleArrows();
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
    listeners["change:payload"]();
  }

  render({ el: element, model, resetsSelection: true });
  return update;
}

/** Mount the request editor. `requestEditor` describes the host and the result. */
function mountRequestEditor(element, host) {
  const root = h(".root.stack.request");
  followTheme(root);
  fill(element, root);
  return requestEditor(root, host);
}

/**
 * Mount an editor of code under its label, and return `update(text, error)`.
 *
 * `send(text)` gets the text after every change. `codeEditor` describes the rest.
 */
function mountCodeEditor(element, { language, label, placeholder, fileName: name, send }) {
  const editor = codeEditor({ language, label, placeholder, onchange: send });
  const transfer = transferButtons(name, { name: () => name, text: () => editor.area.value });
  const header = h(".controls", h("h4", { title: label }, label));
  const root = h(".root.stack.standalone", withActions(header, editor.searchButton, transfer));
  root.append(editor.node);
  followTheme(root);
  fill(element, root);
  return (text, error = null) => {
    if (text !== editor.area.value) editor.setText(text ?? "");
    editor.setError(error);
  };
}

export { mount, mountCodeEditor, mountRequestEditor };
export default { render };
