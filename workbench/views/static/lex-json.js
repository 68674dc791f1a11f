// JSON's syntax: its colours, and the place of its first error. Offsets count UTF-16 units.
//
// `JSON.parse` is no help with the place, which each browser words differently or leaves out.

import { isUploadReference } from "./uploads.js";

// A string, a word or number, or any other character. A string that is not closed ends its line.
const JSON_TOKEN = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[\w.+-]+|[^ \t\r\n]/gu;
const JSON_EXPECTATIONS = {
  value: "Expected a value, such as a string in double quotes.",
  key: "Expected a key in double quotes.",
  colon: "Expected a colon after the key.",
  end: "Expected nothing more after the value.",
};

/** Whether a text is one JSON value. */
export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function jsonKind(word, nextWord) {
  if (word[0] !== '"') return /^[\w.+-]/.test(word) ? "number" : "operator";
  if (nextWord === ":") return "key";
  return isUploadReference(word.slice(1, -1)) ? "chip" : "string";
}

function describeBadString(word) {
  if (word.length < 2 || !word.endsWith('"')) return "This string is not closed on its line.";
  return "This string has a wrong escape, or a raw tab.";
}

/** The first token that may not stand where it does, with a `message`, or null. */
function jsonProblem(tokens, allowsSeveral) {
  const openers = [];
  let expected = "value";
  const closer = () => (openers.at(-1)?.word === "{" ? "}" : "]");
  const afterValue = () => (openers.length ? "comma" : "end");

  /** What is expected after this word, or null if the word is wrong here. */
  function follow(token, previous) {
    const { word } = token;
    if (word === closer() && openers.length) {
      if (expected !== "comma" && previous !== openers.at(-1)) return null;
      openers.pop();
      return afterValue();
    }
    if (expected === "key") return word[0] === '"' ? "colon" : null;
    if (expected === "colon") return word === ":" ? "value" : null;
    if (expected === "comma" && word !== ",") return null;
    if (expected === "end" && !allowsSeveral) return null;
    if (expected === "comma") return closer() === "}" ? "key" : "value";
    if (word !== "{" && word !== "[") return isJson(word) ? afterValue() : null;
    openers.push(token);
    return word === "{" ? "key" : "value";
  }

  for (const [index, token] of tokens.entries()) {
    const previous = tokens[index - 1];
    if (token.word[0] === '"' && !isJson(token.word)) {
      return { ...token, message: describeBadString(token.word) };
    }
    const next = follow(token, previous);
    if (next) {
      expected = next;
    } else if (previous?.word === "," && token.word === closer()) {
      return { ...previous, message: "JSON allows no comma after the last item." };
    } else {
      const message = JSON_EXPECTATIONS[expected] ?? `Expected a comma or ${closer()}.`;
      return { ...token, message };
    }
  }
  if (!openers.length) return null;
  return { ...openers.at(-1), message: `This is not closed. End it with ${closer()}.` };
}

/** A text's `tokens`, each `{ start, end, kind }`, and its first `problem`, or null. */
export function lexJson(text, { allowsSeveral = false } = {}) {
  const matches = [...text.matchAll(JSON_TOKEN)];
  const tokens = matches.map(({ 0: word, index: start }, position) => {
    const kind = jsonKind(word, matches[position + 1]?.[0]);
    return { start, end: start + word.length, kind, word };
  });
  return { tokens, problem: isJson(text) ? null : jsonProblem(tokens, allowsSeveral) };
}

// A curl command, a Python repr, or a logger's line with a value in it. The server reads those.
const OTHER_REQUEST_TEXT = /^\s*(?:curl |[[\s]*\{\s*'|(?:\[\d|[^\s[{"])[^{]*\{)/;

/** The same for a request, which may also be JSONL, a curl command or an entry of a log. */
export function lexRequest(text) {
  if (OTHER_REQUEST_TEXT.test(text)) return { tokens: [], problem: null };
  return lexJson(text, { allowsSeveral: true });
}
