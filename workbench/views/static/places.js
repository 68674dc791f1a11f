// Places in a text. Lines and columns count from 1, and columns count code points, as in Python.
// Offsets count UTF-16 units, as in a textarea.

import { codePoints } from "./text.js";

/** The `{ start, end }` of a line, without its newline. Past the last line, that of the last. */
export function lineRange(text, line) {
  let start = 0;
  for (let passed = 1; passed < line && text.includes("\n", start); passed++) {
    start = text.indexOf("\n", start) + 1;
  }
  const newline = text.indexOf("\n", start);
  return { start, end: newline < 0 ? text.length : newline };
}

/** The offset of a column of a line. */
export function offsetOf(text, line, column) {
  const { start, end } = lineRange(text, line);
  return start + codePoints(text.slice(start, end)).slice(0, column - 1).length;
}

/** The `{ line, column }` of an offset. */
export function lineAndColumn(text, offset) {
  const lines = text.slice(0, offset).split("\n");
  return { line: lines.length, column: codePoints(lines.at(-1)).length + 1 };
}
