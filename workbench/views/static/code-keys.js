// The Tab key in a code editor.

const INDENT = "  ";
const LEADING_INDENT = /^(?: {1,2}|\t)/gm;

/** Replace the selection in the one way that the browser's Undo can take back. */
function typeText(text) {
  document.execCommand(text ? "insertText" : "delete", false, text);
}

function shiftLines(area, isBack) {
  const { value, selectionStart, selectionEnd } = area;
  const start = value.slice(0, selectionStart).lastIndexOf("\n") + 1;
  const lineEnd = value.indexOf("\n", Math.max(selectionEnd - 1, selectionStart));
  const end = lineEnd < 0 ? value.length : lineEnd;
  const lines = value.slice(start, end);
  const shifted = isBack ? lines.replace(LEADING_INDENT, "") : lines.replace(/^/gm, INDENT);
  if (shifted === lines) return;
  area.setSelectionRange(start, end);
  typeText(shifted);
  if (selectionStart < selectionEnd) {
    area.setSelectionRange(start, start + shifted.length);
  } else {
    const caret = Math.max(selectionStart + shifted.length - lines.length, start);
    area.setSelectionRange(caret, caret);
  }
}

/**
 * Make Tab indent in a textarea, and Shift+Tab take an indent away.
 *
 * Tab still moves the focus after Escape, and if the user is only tabbing through the page.
 */
export function indentOnTab(area) {
  let letsTabLeave = false;
  let hasIndented = false;

  function onKeyDown(event) {
    if (event.key === "Shift") return;
    if (event.key !== "Tab") {
      letsTabLeave = event.key === "Escape";
      return;
    }
    if (letsTabLeave || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    hasIndented = true;
    if (event.shiftKey || area.selectionStart < area.selectionEnd) {
      shiftLines(area, event.shiftKey);
    } else {
      typeText(INDENT);
    }
  }

  function onKeyUp(event) {
    // A Tab that went down elsewhere has brought the focus here.
    if (event.key === "Tab" && !hasIndented) letsTabLeave = true;
  }

  function reset() {
    letsTabLeave = false;
    hasIndented = false;
  }

  area.addEventListener("keydown", onKeyDown);
  area.addEventListener("keyup", onKeyUp);
  area.addEventListener("blur", reset);
  area.addEventListener("pointerdown", reset);
}
