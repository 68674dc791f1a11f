// Jinja's syntax, as far as colours and marks need it. Offsets count UTF-16 units.

import { floorIndex } from "./lists.js";

const JINJA_OPENER = /\{[{%#][-+]?/g;
const JINJA_CLOSERS = { "{": /[-+]?\}\}/y, "%": /[-+]?%\}/y };
const JINJA_RAW_TAG = /^\{%[-+]?\s*raw\s*[-+]?%\}$/;
const JINJA_RAW_END = /\{%[-+]?\s*endraw\s*[-+]?%\}/g;
// The groups are in the order of `JINJA_KINDS`.
const JINJA_TOKEN =
  /(\s+)|("[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')|(\d[\w.]*)|([\p{L}_][\p{L}\d_]*)|(.)/suy;
const JINJA_KINDS = ["space", "string", "number", "name", "operator"];
const JINJA_OPERATORS = "+-*/%~<>=!.,:;|()[]{}";
const JINJA_KEYWORDS = new Set(["and", "as", "else", "if", "in", "is", "not", "or", "recursive"]);
const JINJA_CONSTANT = /^(?:[Tt]rue|[Ff]alse|[Nn]one)$/;

function matchAt(pattern, text, offset) {
  pattern.lastIndex = offset;
  return pattern.exec(text);
}

/** The colour of a name. The first one in a `{% %}` tag is its statement. */
function jinjaNameKind(name, isStatement) {
  if (isStatement || JINJA_KEYWORDS.has(name)) return "keyword";
  return JINJA_CONSTANT.test(name) ? "number" : "name";
}

/**
 * A template's `tokens`, each `{ start, end, kind, tag }`, and the first `problem` that they show.
 *
 * A token's `tag` is the `{ start, end }` of its tag, or of the text between tags. A tag that is
 * not closed ends where the next one begins, so that the rest keeps its colours.
 */
export function lexJinja(text) {
  const tokens = [];
  let problem = null;
  let offset = 0;
  let tag = null;

  function add(kind, end) {
    if (end > offset && kind !== "space") tokens.push({ start: offset, end, kind, tag });
    offset = end;
    tag.end = end;
  }

  function complain(start, end, message) {
    problem ??= { start, end, message };
  }

  function addWhole(kind, end) {
    tag = { start: offset, end };
    add(kind, end);
  }

  function readComment() {
    const closer = text.indexOf("#}", offset + 2);
    if (closer < 0) complain(offset, offset + 2, "This comment is not closed. End it with #}.");
    addWhole("comment", closer < 0 ? text.length : closer + 2);
  }

  function readToken(isStatement) {
    const match = matchAt(JINJA_TOKEN, text, offset);
    const [word] = match;
    let kind = JINJA_KINDS[match.slice(1).indexOf(word)];
    if (kind === "name") kind = jinjaNameKind(word, isStatement);
    if (kind === "operator" && !JINJA_OPERATORS.includes(word)) {
      const isQuote = "'\"".includes(word);
      const message = isQuote ? "This string is not closed." : `Jinja has no ${word} in a tag.`;
      complain(offset, offset + word.length, message);
    }
    add(kind, offset + word.length);
    return word;
  }

  function readTag(opener) {
    const isBlock = opener[1] === "%";
    tag = { start: offset, end: offset };
    add("delimiter", offset + opener.length);
    const firstToken = tokens.length;
    let openBraces = 0;
    while (offset < text.length && !text.startsWith("{%", offset)) {
      const closer = openBraces === 0 && matchAt(JINJA_CLOSERS[opener[1]], text, offset);
      if (closer) {
        add("delimiter", offset + closer[0].length);
        return;
      }
      if (text.startsWith("{{", offset)) break;
      const word = readToken(isBlock && tokens.length === firstToken);
      if (word === "{") openBraces++;
      if (word === "}" && openBraces) openBraces--;
    }
    const message = `This tag is not closed. End it with ${isBlock ? "%}" : "}}"}.`;
    complain(tag.start, tag.start + opener.length, message);
  }

  while (offset < text.length) {
    const opener = matchAt(JINJA_OPENER, text, offset);
    addWhole("text", opener?.index ?? text.length);
    if (!opener) break;
    if (opener[0][1] === "#") {
      readComment();
      continue;
    }
    readTag(opener[0]);
    if (JINJA_RAW_TAG.test(text.slice(tag.start, tag.end))) {
      addWhole("text", matchAt(JINJA_RAW_END, text, offset)?.index ?? text.length);
    }
  }
  return { tokens, problem };
}

/** The index of the token that holds an offset, or else of the last one before it. */
export function tokenIndexAt(tokens, offset) {
  return floorIndex(tokens.length, (index) => tokens[index].start, offset);
}

/** Where the operand that begins with a token ends. The source map tells apart those of `+`. */
function operandEnd(text, tokens, first) {
  let depth = 0;
  let end = tokens[first].end;
  for (let index = first; index < tokens.length; index++) {
    const token = tokens[index];
    const word = text.slice(token.start, token.end);
    if (token.kind === "delimiter" || token.tag !== tokens[first].tag) break;
    if (token.kind === "operator") {
      if ("([{".includes(word)) {
        depth++;
      } else if (depth && ")]}".includes(word)) {
        depth--;
      } else if (!depth && "+,)]}".includes(word)) {
        break;
      }
    }
    end = token.end;
  }
  return end;
}

/** The `{ start, end }` of what wrote `length` characters, from the offset where it begins. */
export function expressionAt(text, tokens, offset, length) {
  const index = tokenIndexAt(tokens, offset);
  const token = tokens[index];
  if (!token || offset >= token.end) return null;
  if (token.kind === "text") return { start: offset, end: Math.min(offset + length, token.end) };
  const isLiteralsText = token.kind === "string" && offset > token.start;
  if (isLiteralsText) return { start: token.start, end: token.end };
  return { start: offset, end: operandEnd(text, tokens, index) };
}
