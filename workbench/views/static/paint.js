// Text in colours: the lexer of each language, and the elements of a coloured line.

import { h } from "./dom.js";
import { lexJinja } from "./lex-jinja.js";
import { lexJson, lexRequest } from "./lex-json.js";
import { lexToml } from "./lex-toml.js";

const UNCOLOURED_KINDS = new Set(["text", "name", "operator"]);

/** For each language, the function that gives a text's `tokens` and its first `problem`. */
export const LEXERS = {
  jinja: lexJinja,
  json: lexJson,
  request: lexRequest,
  toml: lexToml,
  text: () => ({ tokens: [], problem: null }),
};

/**
 * The classes of each character of a text of this length, as `.first.second`.
 *
 * Each mark is `{ start, end, name }`, and adds its name to the colour of the tokens there.
 */
export function characterClasses(length, tokens, marks = []) {
  const classes = new Array(length).fill("");
  for (const { start, end, kind } of tokens) {
    if (!UNCOLOURED_KINDS.has(kind)) classes.fill(`.syntax-${kind}`, start, end);
  }
  for (const { start, end, name } of marks) {
    for (let index = start; index < Math.min(end, length); index++) classes[index] += `.${name}`;
  }
  return classes;
}

/** A part of a text as `[classes, text]` runs, within which the classes are the same. */
export function colouredRuns(text, classes, start, end) {
  const runs = [];
  let runStart = start;
  for (let index = start + 1; index <= end; index++) {
    if (index < end && classes[index] === classes[runStart]) continue;
    runs.push([classes[runStart], text.slice(runStart, index)]);
    runStart = index;
  }
  return runs;
}

/** The element or the plain text of one run. */
export function drawRun([classes, text]) {
  return classes ? h(`span${classes}`, text) : text;
}
