// An editable template.
//
// A textarea can't number or highlight its lines, so it lies over a mirror of them that does.

import { card } from "./components.js";
import { fill, h } from "./dom.js";

const EDIT_PAUSE_MS = 60;

/** The editor, as `{ node, update }`. When typing pauses, it calls `act("edit", source)`. */
export function templateEditor(act) {
  const mirror = h(".mirror", { "aria-hidden": "true" });
  const area = h("textarea", { spellcheck: "false", "aria-label": "Template editor" });
  const scroller = h(".editor", h(".layers", mirror, area));
  let shownRevision = null;
  let editTimer = null;
  let chosenLine = null;
  let linesRun = new Set();
  let linkedSelection = null;

  function drawMirrorLine(text, index) {
    const line = index + 1;
    const classes = [line === chosenLine && "chosen", linesRun.has(line) && "ran"];
    // An empty element would have no height.
    return h("div", { class: classes }, text || " ");
  }

  function drawMirror() {
    fill(mirror, area.value.split("\n").map(drawMirrorLine));
  }

  function selectCaretLine() {
    const beforeCaret = area.value.slice(0, area.selectionStart);
    linkedSelection?.choose("line", { line: beforeCaret.split("\n").length });
  }

  function showLine(line) {
    chosenLine = line;
    drawMirror();
    const row = mirror.children[line - 1];
    const isTyping = document.activeElement === area;
    if (row && !isTyping) scroller.scrollTop = row.offsetTop - scroller.clientHeight / 3;
  }

  /** Show a new render. Only a new revision replaces the text, so that typing is never undone. */
  function update({ source, revision, prompt, selection, map }) {
    if (revision !== null && revision !== shownRevision) {
      shownRevision = revision;
      area.value = source;
    }
    linesRun = new Set(prompt?.lines_run);
    linkedSelection = selection;
    selection.watch((selected) => showLine(map.locate(selected).line));
  }

  area.addEventListener("input", () => {
    drawMirror();
    clearTimeout(editTimer);
    editTimer = setTimeout(() => act("edit", area.value), EDIT_PAUSE_MS);
  });
  area.addEventListener("click", selectCaretLine);
  area.addEventListener("keyup", (event) => {
    if (event.key === "ArrowUp" || event.key === "ArrowDown") selectCaretLine();
  });
  const node = card("Template", "edit it: the prompt follows, and every tab uses it", scroller);
  return { node, update };
}
