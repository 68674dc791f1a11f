// The links between a selection and a template's source, for its viewer and its editor.

import { expressionAt, lexJinja, tokenIndexAt } from "./lex-jinja.js";
import { lineAndColumn, lineRange, offsetOf } from "./places.js";

// Many templates are published as one line. To mark all of such a line would say nothing.
const LONG_LINE_CHARS = 240;
// The group is the start of the message, up to its first quote or escape.
const REFUSAL_CALL = /raise_exception\(\s*["']([^"'\\]*)/g;

function isLongLine(source, line) {
  const { start, end } = lineRange(source, line);
  return end - start > LONG_LINE_CHARS || end - start >= source.trimEnd().length;
}

/**
 * What to mark in the source for a place of the source map. Offsets count UTF-16 units.
 *
 *   line           the line to tint, unless it is long
 *   numberedLine   the line whose number to mark
 *   range          the `{ start, end }` of the expression or tag, if that is known
 *   offset         where to scroll to
 */
export function templateMarks(source, { key, line, columns, span }) {
  if (!line) return {};
  let range = null;
  if (columns) {
    const [start, end] = columns.map((column) => offsetOf(source, line, column));
    range = { start, end };
  } else if (key !== "line" && span?.line === line) {
    const offset = offsetOf(source, line, span.column);
    range = expressionAt(source, lexJinja(source).tokens, offset, span.end - span.start);
  }
  return {
    line: isLongLine(source, line) ? null : line,
    numberedLine: line,
    range,
    offset: range?.start ?? lineRange(source, line).start,
  };
}

/** What a click at an offset selects: its `line` and, on a long one, the `columns` of its tag. */
export function templateSelection(source, offset) {
  const { line } = lineAndColumn(source, offset);
  if (!isLongLine(source, line)) return { line };
  const { tokens } = lexJinja(source);
  const tag = tokens[tokenIndexAt(tokens, offset)]?.tag;
  if (!tag) return { line };
  const { start, end } = lineRange(source, line);
  const ends = [Math.max(tag.start, start), Math.min(tag.end, end)];
  return { line, columns: ends.map((place) => lineAndColumn(source, place).column) };
}

/** The column of the one `raise_exception` in a line that has this message. Else undefined. */
export function refusalColumn(source, { line, message }) {
  const { start, end } = lineRange(source, line);
  const calls = [...source.slice(start, end).matchAll(REFUSAL_CALL)];
  const matching = calls.filter((call) => message.includes(`: "${call[1]}`));
  if (matching.length !== 1) return undefined;
  return lineAndColumn(source, start + matching[0].index).column;
}
