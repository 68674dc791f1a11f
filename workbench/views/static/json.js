// JSON that is written back as it was read. JavaScript alone would turn 1.0 into 1, round a long integer and move keys
// such as "2" to the front, and each of these changes the prompt. They pass through it as marked strings.

const KEPT = `kept-${Math.random().toString(36).slice(2)}-`;
const STRING_OR_NUMBER = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|-?\d[\d.eE+-]*/g;
const KEPT_STRING = new RegExp(`"${KEPT}([^"]*)"(:?)`, "g");

class WrittenNumber {
  constructor(text) {
    this.text = text;
  }
  toString() {
    return this.text;
  }
  toJSON() {
    return KEPT + this.text;
  }
}

function marked(token, string, colon) {
  if (string) return colon && /^"\d+"$/.test(string) ? `"${KEPT}${token.slice(1)}` : token;
  return String(Number(token)) === token ? token : `"${KEPT}${token}"`;
}

export function readJson(text) {
  JSON.parse(text); // So that an error is about the user's text.
  return JSON.parse(text.replace(STRING_OR_NUMBER, marked), (_, value) =>
    typeof value === "string" && value.startsWith(KEPT) ? new WrittenNumber(value.slice(KEPT.length)) : value,
  );
}

export const entriesOf = (value) =>
  value === null || typeof value !== "object" || value instanceof WrittenNumber
    ? []
    : Object.entries(value).map(([key, item]) => [key.replace(KEPT, ""), item]);

export const writeJson = (value, indent) =>
  JSON.stringify(value, null, indent).replace(KEPT_STRING, (_, text, colon) => (colon ? `"${text}":` : text));
