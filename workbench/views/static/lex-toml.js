// TOML's syntax: its colours, and where each key stands. Offsets count UTF-16 units.
//
// The server reads the TOML, and says what is wrong with it.

const TOML_KEY_PART = /[\w-]+|"[^"\n]*"|'[^'\n]*'/g;
const TOML_KEY = `(?:${TOML_KEY_PART.source})(?:[ \\t]*\\.[ \\t]*(?:${TOML_KEY_PART.source}))*`;
const TOML_PATTERNS = {
  comment: /#.*/,
  header: new RegExp(`^[ \\t]*\\[\\[?[ \\t]*${TOML_KEY}[ \\t]*\\]\\]?(?=[ \\t]*(?:#|$))`),
  key: new RegExp(`${TOML_KEY}(?=[ \\t]*=)`),
  string: /"""(?:[^\\]|\\[\s\S])*?"{3,5}|'''[\s\S]*?'{3,5}|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'/,
  number: /[\w.:+-]+/,
  operator: /\S/,
};
const TOML_KINDS = Object.keys(TOML_PATTERNS);
const TOML_GROUPS = Object.values(TOML_PATTERNS).map((pattern) => `(${pattern.source})`);
const TOML_TOKEN = new RegExp(TOML_GROUPS.join("|"), "gm");

function unquoted(word) {
  return word.replace(/^["']|["']$/g, "");
}

/** A text's `tokens`, each `{ start, end, kind }`. A key or a header also has its whole `path`. */
export function lexToml(text) {
  const tokens = [];
  const inlineTables = [];
  let tablePath = [];
  let path = [];
  for (const match of text.matchAll(TOML_TOKEN)) {
    const [word] = match;
    const kind = TOML_KINDS[match.slice(1).indexOf(word)];
    const token = { start: match.index, end: match.index + word.length, kind, word };
    if (kind === "header" || kind === "key") {
      const parent = kind === "key" ? (inlineTables.at(-1) ?? tablePath) : [];
      path = [...parent, ...word.match(TOML_KEY_PART).map(unquoted)];
      token.path = path.join(".");
    }
    if (kind === "header") tablePath = path;
    if (word === "{") inlineTables.push(path);
    if (word === "}") inlineTables.pop();
    tokens.push(token);
  }
  return { tokens, problem: null };
}

/** The key or header that is nearest to a dotted path, or undefined. */
function nearestKey(tokens, wantedPath) {
  const parts = wantedPath.replace(/\[\d+\]/g, "").split(".");
  for (let count = parts.length; count > 0; count--) {
    const path = parts.slice(0, count).join(".");
    const found = tokens.find((token) => token.path === path);
    if (found) return found;
  }
  return undefined;
}

/** The token that an error about a format names, by its key or in quotes. Else undefined. */
export function formatErrorToken(tokens, message) {
  const keyPath = message.match(/^[^,:]*, (\S+): /)?.[1];
  if (keyPath) return nearestKey(tokens, keyPath);
  const state = message.match(/: state '([^']*)'/)?.[1];
  const stateKey = state && nearestKey(tokens, `states.${state}`);
  const name = message.match(/(?:unknown \w+|markers?|:) '([^']*)'/)?.[1];
  const candidates = tokens.filter((token) => token.start >= (stateKey?.start ?? 0));
  return candidates.find((token) => unquoted(token.word) === name) ?? stateKey;
}
