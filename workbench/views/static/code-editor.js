// An editor of Jinja, JSON, TOML or plain text. Offsets count UTF-16 units.
//
// A textarea can't colour or number its lines, so it lies, with clear text, over a mirror that
// does. Typing, Undo, input methods and screen readers stay the browser's own.

import { indentOnTab } from "./code-keys.js";
import { searchBar } from "./code-search.js";
import { iconButton } from "./components.js";
import { fill, h } from "./dom.js";
import { formatErrorToken, lexToml } from "./lex-toml.js";
import { characterClasses, colouredRuns, drawRun, LEXERS } from "./paint.js";
import { lineAndColumn, lineRange, offsetOf } from "./places.js";

// A longer text gets no mirror, which would double the time that the browser takes to lay it out.
const MOST_MIRRORED_CHARS = 100_000;
const PLACE_IN_MESSAGE = /\bline (\d+), column (\d+)/;
const WORD_OR_CHAR = /^(?:[\p{L}\d_]+|.)/su;

/** Where a host's `{ line, column, message }` lies in a text, as `{ start, end, message }`. */
function placeError(text, language, { line, column, message }) {
  const [, namedLine, namedColumn] = message.match(PLACE_IN_MESSAGE) ?? [];
  const knownLine = line ?? Number(namedLine);
  const knownColumn = column ?? Number(namedColumn);
  if (knownLine && knownColumn) {
    const start = offsetOf(text, knownLine, knownColumn);
    const word = text.slice(start).match(WORD_OR_CHAR)?.[0] ?? "";
    return { start, end: start + word.length, message };
  }
  if (knownLine) return { ...lineRange(text, knownLine), message, isWholeLine: true };
  if (message.includes("at end of document")) {
    return { start: text.length, end: text.length, message };
  }
  if (language !== "toml") return { message };
  return { ...formatErrorToken(lexToml(text).tokens, message), message };
}

/** A range with something to see in it: that of a line's end becomes the character before it. */
function visibleRange(text, { start, end }) {
  if (text.slice(start, end).trim()) return { start, end };
  const last = text.slice(0, start).trimEnd().length;
  return { start: Math.max(last - 1, 0), end: last };
}

/** The mirror's element, as `{ node, show(lines) }`. Only the lines that differ are drawn again. */
function lineMirror() {
  const node = h(".mirror", { "aria-hidden": "true" });
  let shownKeys = [];

  function drawLine({ classes, runs }) {
    // An empty element would have no height.
    return h("div", { class: classes }, runs.length ? runs.map(drawRun) : " ");
  }

  function show(lines) {
    const keys = lines.map((line) => JSON.stringify(line));
    const shorter = Math.min(keys.length, shownKeys.length);
    let head = 0;
    while (head < shorter && keys[head] === shownKeys[head]) head++;
    let tail = 0;
    while (head + tail < shorter && keys.at(-tail - 1) === shownKeys.at(-tail - 1)) tail++;
    const elements = [...node.children];
    for (const element of elements.slice(head, elements.length - tail)) element.remove();
    const changed = document.createDocumentFragment();
    for (const line of lines.slice(head, lines.length - tail)) changed.append(drawLine(line));
    node.insertBefore(changed, elements[elements.length - tail] ?? null);
    shownKeys = keys;
  }

  return { node, show };
}

/** The rectangle of the character at an offset of an element's text. */
function characterRectangle(element, offset) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  let left = offset;
  while (walker.nextNode()) {
    const textNode = walker.currentNode;
    if (left < textNode.length) {
      const range = new Range();
      range.setStart(textNode, left);
      range.setEnd(textNode, left + 1);
      return range.getBoundingClientRect();
    }
    left -= textNode.length;
  }
  return element.getBoundingClientRect();
}

/**
 * An editor. `language` is a key of `LEXERS`, and `onchange(text)` hears of every keystroke.
 *
 * It has a `node`, its `area`, a `searchButton` for its host to place, and these functions:
 *   setText(text)       replaces the text, and forgets the error
 *   setError(error)     marks `{ line, column, message }`, or with null nothing. Without a line,
 *                       the place is read from the message
 *   highlight(what)     marks a `line` and a `range`, and the `linesRun` in the gutter
 *   reveal(offset)      scrolls to a character
 */
export function codeEditor({ language, label, placeholder, onchange }) {
  const area = h("textarea", {
    "aria-label": label,
    "aria-description": "Tab indents. To leave, press Escape and then Tab.",
    spellcheck: "false",
    autocapitalize: "off",
    placeholder,
  });
  const mirror = lineMirror();
  const scroller = h(".editor", h(".layers", mirror.node, area));
  const problemLine = h("button.problem", { type: "button", hidden: true, onclick: goToProblem });
  const search = searchBar(area, showMatch);
  const node = h(".code", { onkeydown: openSearch }, search.node, scroller, problemLine);
  let hostError = null;
  let problem = null;
  let highlighted = {};

  function currentProblem(lexed) {
    const placedError = hostError && placeError(area.value, language, hostError);
    if (language !== "jinja") return lexed.problem ?? placedError;
    // Jinja alone says whether a template is wrong, but often notices far after the cause.
    return placedError && (lexed.problem ?? placedError);
  }

  function showProblem(line, column) {
    problemLine.hidden = !problem;
    area.setAttribute("aria-invalid", Boolean(problem));
    if (!problem) return;
    const namesPlace = /\bline \d/.test(problem.message);
    const place = line && !namesPlace && `Line ${line}, column ${column}: `;
    fill(problemLine, place, problem.message);
    problemLine.title = problem.message;
  }

  function mirrorLines(text, classes, faultyLine) {
    let start = 0;
    return text.split("\n").map(({ length }, index) => {
      const runs = colouredRuns(text, classes, start, start + length);
      const line = index + 1;
      start += length + 1;
      const hasRun = highlighted.linesRun?.has(line);
      const isChosen = line === highlighted.line;
      const isNumbered = line === highlighted.numberedLine;
      const isFaulty = line === faultyLine;
      const lineClasses = [hasRun && "ran", isChosen && "chosen", isNumbered && "numbered"];
      return { runs, classes: [...lineClasses, isFaulty && "faulty"] };
    });
  }

  function paint() {
    const text = area.value;
    const lexed = LEXERS[language](text);
    const marks = search.marks();
    problem = currentProblem(lexed);
    const hasPlace = problem?.start !== undefined;
    const { line, column } = hasPlace ? lineAndColumn(text, problem.start) : {};
    showProblem(line, column);
    const isMirrored = text.length <= MOST_MIRRORED_CHARS;
    node.classList.toggle("wb-plain", !isMirrored);
    if (!isMirrored) {
      mirror.show([]);
      return;
    }
    if (hasPlace && !problem.isWholeLine) {
      marks.push({ ...visibleRange(text, problem), name: "fault" });
    }
    if (highlighted.range) marks.push({ ...highlighted.range, name: "expression" });
    mirror.show(mirrorLines(text, characterClasses(text.length, lexed.tokens, marks), line));
  }

  function reveal(offset) {
    const { line } = lineAndColumn(area.value, offset);
    const row = mirror.node.children[line - 1];
    if (!row) return;
    const lineStart = area.value.slice(0, offset).lastIndexOf("\n") + 1;
    const { top, bottom } = characterRectangle(row, offset - lineStart);
    const box = scroller.getBoundingClientRect();
    if (top < box.top || bottom > box.bottom) scroller.scrollTop += top - box.top - box.height / 3;
  }

  /** Select a range. A textarea scrolls to its selection only as it gets the focus. */
  function select({ start, end }) {
    area.setSelectionRange(start, start);
    area.focus({ preventScroll: !node.matches(".wb-plain") });
    area.setSelectionRange(start, end);
    reveal(start);
  }

  function goToProblem() {
    if (problem.start !== undefined) select({ start: problem.start, end: problem.start });
  }

  function showMatch(match) {
    paint();
    if (!match) return;
    const focused = document.activeElement;
    if (node.matches(".wb-plain")) select(match);
    reveal(match.start);
    focused.focus({ preventScroll: true });
  }

  function openSearch(event) {
    if (event.key !== "f" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    search.open();
  }

  function setText(text) {
    area.value = text;
    hostError = null;
    paint();
  }

  function setError(error) {
    hostError = error;
    paint();
  }

  function highlight(what) {
    highlighted = what;
    paint();
  }

  area.addEventListener("input", () => {
    highlighted = { ...highlighted, range: null };
    paint();
    onchange(area.value);
  });
  indentOnTab(area);
  paint();
  const searchButton = iconButton("search", "Search (Ctrl+F)", search.open);
  return { node, area, searchButton, setText, setError, highlight, reveal };
}
