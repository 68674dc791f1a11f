// Which characters of a text pane the user means. Each is drawn as one code point.

import { codePoints } from "./text.js";

/** The offset in the pane's text of a point in the DOM, or null if that is in no row. */
function offsetAtPoint(node, offset) {
  const row = (node.closest ? node : node.parentElement)?.closest(".wb-row");
  if (!row) return null;
  const before = new Range();
  before.setStart(row, 0);
  before.setEnd(node, offset);
  return Number(row.dataset.start) + codePoints(before.toString()).length;
}

/** The offset of the character under a click, or null if there is none. */
export function clickedOffset({ target, clientX }) {
  const walker = document.createTreeWalker(target, NodeFilter.SHOW_TEXT);
  const range = new Range();
  while (walker.nextNode()) {
    const textNode = walker.currentNode;
    let start = 0;
    for (const char of textNode.data) {
      range.setStart(textNode, start);
      range.setEnd(textNode, start + char.length);
      const { left, right } = range.getBoundingClientRect();
      if (left <= clientX && clientX < right) return offsetAtPoint(textNode, start);
      start += char.length;
    }
  }
  return null;
}

/**
 * Make Ctrl+C in a pane give the real characters, not the symbols and rows that are drawn.
 *
 * After Ctrl+A that is all of them, although most are not in the DOM.
 */
export function copyAsText(paneNode, chars) {
  const flow = paneNode.firstElementChild;

  function selectedText() {
    const { anchorNode, anchorOffset, focusNode, focusOffset } = getSelection();
    if (anchorNode === flow && focusNode === flow) return chars.slice(0, chars.length);
    if (!flow.contains(anchorNode) || !flow.contains(focusNode)) return null;
    const ends = [offsetAtPoint(anchorNode, anchorOffset), offsetAtPoint(focusNode, focusOffset)];
    if (ends.includes(null)) return null;
    return chars.slice(Math.min(...ends), Math.max(...ends));
  }

  paneNode.addEventListener("keydown", (event) => {
    if (event.key !== "a" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    getSelection().selectAllChildren(flow);
  });
  paneNode.addEventListener("copy", (event) => {
    const text = selectedText();
    if (!text) return;
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  });
}
