// The links between a request's fields, a template's lines and a prompt's characters.

import { isPresent } from "./dom.js";
import { floorIndex } from "./lists.js";
import { isWithin } from "./paths.js";

function readSpan([start, end, line, column, path, message, item]) {
  return { start, end, line, column, path, message, item };
}

/** The key of a selection that decides its place: the chosen one, else the most exact. */
function decidingKey(selected) {
  const keys = [selected.by, "token", "offset", "path", "line"];
  return keys.find((key) => isPresent(selected[key]));
}

/**
 * The source map of a prompt. Either argument may be null.
 *
 * Its `locate(selected)` gives the place that a selection means, in every panel's terms:
 *   key                  the key of the selection that decided it
 *   offset, span         the first selected character of the prompt, and the span that holds it
 *   line, path           the template's line and the request's field
 *   columns              the part of the line, if only a part was chosen
 *   includes(span)       whether a span is selected
 */
export function sourceMap(prompt, tokens) {
  const spans = (prompt?.spans ?? []).map(readSpan);

  function spanAt(offset) {
    return spans[floorIndex(spans.length, (index) => spans[index].start, offset)];
  }

  function locateOffset(key, offset, { line: givenLine }) {
    const span = spanAt(offset);
    const path = span?.path ?? span?.item;
    // A finding's line is that of its cause, which need not have written the text at its offset.
    const line = givenLine ?? span?.line;
    return { key, offset, span, line, path, includes: (other) => other === span };
  }

  function locatePath({ path, line: givenLine }) {
    const includes = (other) => isWithin(other.path ?? other.item, path);
    const span = spans.find(includes);
    // The line that prints the field itself says more than one that prints the text around it.
    const printing = spans.find((other) => isWithin(other.path, path));
    const line = givenLine ?? printing?.line ?? span?.line;
    return { key: "path", offset: span?.start, span, line, path, includes };
  }

  function locateLine({ line, columns }) {
    const [first, end] = columns ?? [0, Infinity];
    const includes = (other) => other.line === line && other.column >= first && other.column < end;
    const span = spans.find(includes);
    return { key: "line", offset: span?.start, span, line, columns, path: null, includes };
  }

  function locate(selected) {
    const key = decidingKey(selected);
    if (key === "path") return locatePath(selected);
    if (key === "line") return locateLine(selected);
    if (key === "offset") return locateOffset(key, selected.offset, selected);
    if (key === "token") {
      const offset = tokens?.starts[selected.token] ?? selected.offset;
      if (isPresent(offset)) return locateOffset(key, offset, selected);
    }
    return { key, line: null, path: null, includes: () => false };
  }

  return { spans, spanAt, locate, roles: prompt?.roles ?? [] };
}
