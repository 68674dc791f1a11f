// An editable template, linked to the prompt that it writes.

import { codeEditor } from "./code-editor.js";
import { card, withActions } from "./components.js";
import { refusalColumn, templateMarks, templateSelection } from "./template-places.js";
import { fileName, transferButtons } from "./transfer.js";

const EDIT_PAUSE_MS = 10;

/** The finding that says why a template wrote no prompt, or null. */
function renderFailure(source, { prompt, findings }) {
  if (prompt) return null;
  const isFailure = ({ stage, severity }) => stage === "template" && severity === "error";
  const failure = findings.find(isFailure) ?? null;
  if (failure?.code !== "template-limit") return failure;
  return { ...failure, column: refusalColumn(source, failure) };
}

/** The editor, as `{ node, update }`. When typing pauses, it calls `act("edit", source)`. */
export function templateEditor(act) {
  const editor = codeEditor({ language: "jinja", label: "Template editor", onchange: sendSoon });
  const { area } = editor;
  let shownRevision = null;
  let editTimer = null;
  let linkedSelection = null;
  let modelName = "";

  function sendSoon() {
    clearTimeout(editTimer);
    editTimer = setTimeout(sendPending, EDIT_PAUSE_MS);
  }

  function sendPending() {
    if (editTimer === null) return;
    clearTimeout(editTimer);
    editTimer = null;
    act("edit", area.value);
  }

  function selectAtCaret() {
    linkedSelection?.choose("line", templateSelection(area.value, area.selectionStart));
  }

  function showPlace(place, linesRun) {
    const marks = templateMarks(area.value, place);
    editor.highlight({ ...marks, linesRun });
    const isTyping = document.activeElement === area;
    if (place.line && !isTyping) editor.reveal(marks.offset);
  }

  /** Show a new render. Only a new revision replaces the text, so that typing is never undone. */
  function update({ source, revision, data, selection, map }) {
    if (revision !== null && revision !== shownRevision) {
      shownRevision = revision;
      editor.setText(source);
    }
    editor.setError(renderFailure(area.value, data));
    modelName = data.tokens?.tokenizer ?? modelName;
    linkedSelection = selection;
    const linesRun = new Set(data.prompt?.lines_run);
    selection.watch((selected) => showPlace(map.locate(selected), linesRun));
  }

  area.addEventListener("click", selectAtCaret);
  area.addEventListener("keyup", (event) => {
    if (event.key === "ArrowUp" || event.key === "ArrowDown") selectAtCaret();
  });
  // Whatever the user does next must find the text as it is on screen.
  area.addEventListener("blur", sendPending);
  area.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) sendPending();
  });
  const transfer = transferButtons("the template", {
    name: () => fileName(modelName, "template.jinja"),
    text: () => area.value,
  });
  const node = card("Template", "edit it: every tab uses it", editor.node);
  return { node: withActions(node, editor.searchButton, transfer), update };
}
