// JSON that is written back as it was read.
//
// JavaScript alone would turn 1.0 into 1, round a long integer and move keys such as "2" to the
// front, and each of these changes the prompt. So they pass through it as strings with a prefix.

import { isJson } from "./lex-json.js";

const KEPT_PREFIX = `kept-${Math.random().toString(36).slice(2)}-`;
// The groups are a string with its quotes and, if that string is a key, the colon after it.
const STRING_OR_NUMBER = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|-?\d[\d.eE+-]*/g;
const KEPT_STRING = new RegExp(`"${KEPT_PREFIX}([^"]*)"(:?)`, "g");
const BROKEN_PREFIX = `broken-${KEPT_PREFIX}`;
const BROKEN_STRING = new RegExp(`"${BROKEN_PREFIX}(\\d+)"`, "g");

class BrokenJson {
  constructor(text) {
    this.text = text;
  }
}

/** What stands for a value while its text is no JSON. `writeJson` writes the text as it is. */
export function brokenJson(text) {
  return new BrokenJson(text);
}

/** A number that keeps the spelling it was read with. */
class SpelledNumber {
  constructor(spelling) {
    this.spelling = spelling;
  }

  toString() {
    return this.spelling;
  }

  toJSON() {
    return KEPT_PREFIX + this.spelling;
  }
}

/** A JSON token, with the prefix added if JavaScript would change or move it. */
function addPrefix(token, string, colon) {
  if (string) {
    const isIntegerKey = colon && /^"\d+"$/.test(string);
    return isIntegerKey ? `"${KEPT_PREFIX}${token.slice(1)}` : token;
  }
  const keepsSpelling = String(Number(token)) === token;
  return keepsSpelling ? token : `"${KEPT_PREFIX}${token}"`;
}

function removePrefix(_match, spelling, colon) {
  return colon ? `"${spelling}":` : spelling;
}

function reviveNumber(_key, value) {
  if (typeof value === "string" && value.startsWith(KEPT_PREFIX)) {
    return new SpelledNumber(value.slice(KEPT_PREFIX.length));
  }
  return value;
}

/** The value of a JSON text, from which `writeJson` gives the same numbers and order of keys. */
export function readJson(text) {
  JSON.parse(text); // So that a syntax error is about the user's text, without the prefixes.
  return JSON.parse(text.replace(STRING_OR_NUMBER, addPrefix), reviveNumber);
}

/** The JSON text of a value. With `brokenJson` in the value, the text is no JSON either. */
export function writeJson(value, indent) {
  const brokenTexts = [];

  function standIn(_key, item) {
    if (!(item instanceof BrokenJson)) return item;
    return BROKEN_PREFIX + (brokenTexts.push(item.text) - 1);
  }

  const text = JSON.stringify(value, standIn, indent).replace(KEPT_STRING, removePrefix);
  if (!brokenTexts.length) return text;
  const asTyped = text.replace(BROKEN_STRING, (_match, index) => brokenTexts[index]);
  if (!isJson(asTyped)) return asTyped;
  // Such as nothing, or "1, 2", as an item of a list.
  return text.replace(BROKEN_STRING, (_match, index) => `?${brokenTexts[index]}`);
}

/** The `[key, item]` pairs of an object or list that `readJson` gave. Other values have none. */
export function jsonEntries(value) {
  if (value === null || typeof value !== "object" || value instanceof SpelledNumber) return [];
  return Object.entries(value).map(([key, item]) => [key.replace(KEPT_PREFIX, ""), item]);
}
