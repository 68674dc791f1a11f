// What stands beside the template editor: the prompt, its tokens and the request.

import { changedRanges } from "./changes.js";
import { below, card, panel } from "./components.js";
import { h } from "./dom.js";
import { readJson } from "./json.js";
import { jsonPane } from "./json-pane.js";
import { promptView } from "./prompt.js";
import { grip } from "./split.js";
import { tokensView } from "./tokens.js";

const TOKEN_ROWS_BESIDE_EDITOR = 8;

/**
 * A function that takes each Editing payload in turn, and gives it with what the last one leaves.
 *
 * That is the prompt's `changes`. While the template fails, it is the last prompt that it wrote
 * and its tokens, as `lastGood`. Another template, which has another revision, starts anew.
 */
export function editMemory() {
  let revision = null;
  let lastGood = null;
  return (payload) => {
    const { data } = payload;
    const isAnotherTemplate = payload.revision !== null && payload.revision !== revision;
    if (isAnotherTemplate) revision = payload.revision;
    if (!data.prompt) {
      if (isAnotherTemplate) lastGood = null;
      return { ...payload, data: { ...data, lastGood } };
    }
    const isSameModel = data.tokens?.tokenizer === lastGood?.tokens?.tokenizer;
    let changes = [];
    if (lastGood && isSameModel) changes = changedRanges(lastGood.prompt.text, data.prompt.text);
    lastGood = data;
    return { ...payload, data: { ...data, changes } };
  };
}

/** The cards beside the editor, from the data that `editMemory` gives. */
export function editingPage(data, { selection, map }) {
  const { prompt, tokens } = data.lastGood ?? data;
  const cards = [];
  if (prompt) {
    const options = { changes: data.changes, subject: tokens?.tokenizer };
    const promptCard = promptView(prompt, selection, map, options);
    if (data.lastGood) {
      const label = h("span.badge.warning", { role: "status" }, "! The last prompt that rendered");
      promptCard.querySelector("header .wb-note").replaceWith(label);
    }
    cards.push(panel("prompt", promptCard));
  }
  if (tokens) {
    cards.push(grip(cards[0], { axis: "y", label: "Resize the prompt" }));
    cards.push(tokensView(tokens, selection, map, TOKEN_ROWS_BESIDE_EDITOR));
  }
  const request = jsonPane("Request", readJson(data.request), selection, map);
  return [cards, below(card("Request", null, request))];
}
