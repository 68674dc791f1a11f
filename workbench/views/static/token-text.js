// A token's text. A character whose bytes lie in several tokens is drawn across them.

import { h } from "./dom.js";
import { showWhitespace, textColumns } from "./text.js";

const LONGEST_CHAR_BYTES = 4;
const STRICT_UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

function hexBytes(hex) {
  return (hex?.match(/../g) ?? []).map((pair) => Number.parseInt(pair, 16));
}

function announcedBytes(firstByte) {
  if (firstByte >= 0xf0) return 4;
  if (firstByte >= 0xe0) return 3;
  return firstByte >= 0xc0 ? 2 : 1;
}

function decodedOrNull(bytes) {
  try {
    return STRICT_UTF8.decode(new Uint8Array(bytes));
  } catch {
    return null;
  }
}

/** The part of a character that some of its bytes stand for. Only the first part is text. */
function characterSlice(char, { skipped, held, size }) {
  const style = `width:${held}ch;--wb-skipped:${skipped};--wb-size:${size}`;
  const glyph = h("span", { "data-char": skipped > 0 && char }, skipped === 0 && char);
  return h("span.slice", { style }, glyph);
}

/** The content of a token with these bytes, given the bytes of its neighbours. */
function partialContent(before, own, after) {
  const bytes = [...before, ...own, ...after];
  const ownStart = before.length;
  const ownEnd = ownStart + own.length;
  const content = [];
  const joins = [];
  for (let start = 0; start < ownEnd; ) {
    const wanted = announcedBytes(bytes[start]);
    const char = decodedOrNull(bytes.slice(start, start + wanted));
    const size = char ? wanted : 1;
    const skipped = Math.max(ownStart - start, 0);
    const held = Math.min(start + size, ownEnd) - start - skipped;
    if (held === size) {
      content.push(char ? showWhitespace(char) : `\\x${bytes[start].toString(16)}`);
    } else if (held > 0) {
      content.push(characterSlice(showWhitespace(char), { skipped, held, size }));
      if (skipped) joins.push("joins-last");
      if (start + size > ownEnd) joins.push("joins-next");
    }
    start += size;
  }
  return { content, classes: ["partial", ...joins] };
}

/**
 * How to draw a list of tokens. It gives the functions that `tokenPane` takes, and `draw`.
 *
 * `textAt(index)` is a token's text. `partialHexAt(index)` is its bytes in hexadecimal if they are
 * not whole characters, and else undefined.
 */
export function tokenTexts(textAt, partialHexAt) {
  const columnsByText = new Map(); // A long prompt repeats its tokens.

  /** The bytes of the tokens on one side that may share a character with this one. */
  function neighbourBytes(index, direction) {
    const hexes = [];
    for (let distance = 1; distance < LONGEST_CHAR_BYTES; distance++) {
      const hex = partialHexAt(index + direction * distance);
      if (!hex) break;
      hexes.push(hex);
    }
    if (direction < 0) hexes.reverse();
    return hexBytes(hexes.join(""));
  }

  function partsOf(index) {
    const hex = partialHexAt(index);
    if (!hex) return { content: showWhitespace(textAt(index)) || "∅", classes: [] };
    return partialContent(neighbourBytes(index, -1), hexBytes(hex), neighbourBytes(index, 1));
  }

  /** A token's element. `class` among the attributes is a list. */
  function draw(index, attributes) {
    const { content, classes } = partsOf(index);
    return h("span.token", { ...attributes, class: [...attributes.class, ...classes] }, content);
  }

  function columnsOf(index) {
    const hex = partialHexAt(index);
    if (hex) return hex.length / 2;
    const text = textAt(index);
    if (!columnsByText.has(text)) columnsByText.set(text, Math.max(textColumns(text), 1));
    return columnsByText.get(text);
  }

  /** The token's text with each character that it has a part of, such as `東 (part)`. */
  function describe(index) {
    const { content } = partsOf(index);
    if (typeof content === "string") return content;
    const textOf = (part) => part.firstChild?.dataset.char ?? part.textContent ?? part;
    return `${content.map(textOf).join("")} (part)`;
  }

  return {
    draw,
    describe,
    columnsOf,
    breaksAfter: (index) => textAt(index).endsWith("\n"),
    holdsOn: (index) => /^[89ab]/.test(partialHexAt(index + 1) ?? ""),
  };
}
