// Formatting, measuring and indexing text.

const CONTROL_CHARS = /[^ -~\x80-\uffff]/g;
const INVISIBLE_CHARS = /[\u00a0\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;
const SURROGATE = /[\ud800-\udfff]/;
const CONTROL_SYMBOLS = { "\n": "↵", "\t": "⇥", "\x7f": "␡" };
// Unicode's pictures of the control characters start here, in the same order: ␀ ␁ ␂.
const FIRST_CONTROL_PICTURE = 0x2400;
const FIRST_WIDE_CHAR = "\u1100";

function decimalsFor(value) {
  const size = Math.abs(value);
  if (size >= 100) return 0;
  if (size >= 1) return 1;
  return 3;
}

/** A number with thousands separators, and with fewer decimals the larger it is. */
export function formatNumber(value) {
  return value.toLocaleString("en", { maximumFractionDigits: decimalsFor(value) });
}

/** A count with its noun: "1 token", "2 tokens". */
export function plural(count, noun) {
  const ending = count === 1 ? "" : "s";
  return `${formatNumber(count)} ${noun}${ending}`;
}

/** The parts that are not empty, false or null, with " · " between them. */
export function joinWithDots(...parts) {
  return parts.filter(Boolean).join(" · ");
}

/** The text, cut after `length` characters and ended with "…" if it is longer. */
export function shorten(text, length) {
  if (text.length <= length) return text;
  return `${text.slice(0, length)}…`;
}

function controlSymbol(char) {
  return CONTROL_SYMBOLS[char] ?? String.fromCharCode(FIRST_CONTROL_PICTURE + char.charCodeAt(0));
}

/** The text with a symbol in place of each control character and each invisible one. */
export function showInvisibles(text) {
  return text.replace(CONTROL_CHARS, controlSymbol).replace(INVISIBLE_CHARS, "⍽");
}

/** The text as `showInvisibles` gives it, with a dot for each space as well. */
export function showWhitespace(text) {
  return showInvisibles(text).replaceAll(" ", "·");
}

/**
 * The text as a sequence of code points, with `length`, `at(index)` and `slice(start, end)`.
 *
 * Python's offsets count code points, while JavaScript's strings count UTF-16 units.
 */
export function codePoints(text) {
  if (!SURROGATE.test(text)) return text;
  const chars = Array.from(text);
  return {
    length: chars.length,
    at: (index) => chars[index],
    slice: (start, end) => chars.slice(start, end).join(""),
  };
}

/** The offset, in code points, at which each line starts, and last the offset of the end. */
export function lineStarts(lines) {
  const starts = [0];
  let offset = 0;
  for (const line of lines) {
    offset += codePoints(line).length;
    starts.push(offset);
  }
  return starts;
}

/** The columns that a character may take in a monospace font: 2 for CJK, 3 for an emoji. */
export function charColumns(char) {
  if (char < FIRST_WIDE_CHAR) return 1;
  return char.length > 1 ? 3 : 2;
}

/** The columns that a text may take in a monospace font. */
export function textColumns(text) {
  let columns = 0;
  for (const char of text) columns += charColumns(char);
  return columns;
}
