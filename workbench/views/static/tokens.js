// A prompt's tokens, and how many of them each part of the request takes.

import { stackedChart } from "./charts.js";
import { card, swatch, withActions } from "./components.js";
import { fill, h, isPresent } from "./dom.js";
import { floorIndex, sum } from "./lists.js";
import { tokenPane } from "./pane.js";
import { isWithin } from "./paths.js";
import { roleColour } from "./roles.js";
import { formatNumber, joinWithDots } from "./text.js";
import { tokenTexts } from "./token-text.js";
import { fileName, transferButtons } from "./transfer.js";

const MOST_COUNTS = 12;
const MISTAKES = { overtrained: "trained, but no answer", untrained: "an answer, but not trained" };
const TOKENS_HINT = "Click a token, or use the arrow keys. · is a space, ↵ a newline.";

/** The count of tokens, and its share of the model's context if that is known. */
function describeLength({ ids, context_length: contextLength }) {
  const count = formatNumber(ids.length);
  if (!contextLength) return count;
  const percent = formatNumber((100 * ids.length) / contextLength);
  return `${count} of ${formatNumber(contextLength)} (${percent}%)`;
}

/** What the cards that show the same tokens all need to know of them, by a token's index. */
export function tokenReader(tokens, selection, map) {
  const { ids, starts, mask } = tokens;
  const partial = new Set(tokens.partial);
  const texts = tokenTexts(
    (index) => tokens.texts[ids[index]],
    (index) => (partial.has(index) ? tokens.spellings[ids[index]] : undefined),
  );

  function originOf(index) {
    const [line, path, message, role] = tokens.origins[tokens.origin[index]];
    return { line, path, message, role, messagePath: tokens.message_paths[message] };
  }

  function pick(index) {
    if (index < 0 || index >= ids.length) return;
    const { line, path } = originOf(index);
    selection.choose("token", { token: index, offset: starts[index], line, path });
  }

  function isCut(index) {
    return index >= (tokens.max_length ?? Infinity);
  }

  function trainingOf(index) {
    if (isCut(index)) return "cut off";
    if (!tokens.mask_method) return null;
    return MISTAKES[mistakeAt(index)] ?? (mask[index] ? "trained" : "not trained");
  }

  /** The key in `MISTAKES`, if a token's label is not what its role asks for. */
  function mistakeAt(index) {
    if (!tokens.expected?.length || tokens.expected[index] === mask[index]) return null;
    return mask[index] ? "overtrained" : "untrained";
  }

  /** Whether a token comes from the selected span, line or field. */
  function isFrom(place, index) {
    if (place.tokens) return place.tokens[0] <= index && index < place.tokens[1];
    if (map.spans.length) return place.includes(map.spanAt(starts[index]));
    // Tokens that are shown without their prompt have no spans, but know their own origins.
    const { line, path, messagePath } = originOf(index);
    if (place.key === "line") return line === place.line;
    if (place.key !== "path") return false;
    return isWithin(path, place.path) || place.path === messagePath;
  }

  /** The first of the tokens that hold the character at an offset. */
  function indexAt(offset) {
    let index = floorIndex(ids.length, (position) => starts[position], offset);
    while (partial.has(index - 1) && starts[index - 1] === starts[index]) index--;
    return index;
  }

  function firstIndex(place, selected) {
    if (place.key === "token") return selected.token;
    if (isPresent(place.offset)) return indexAt(place.offset);
    if (!place.key) return -1;
    return ids.findIndex((_id, index) => isFrom(place, index));
  }

  /** A selection's `place`, its `first` token, and that again as `chosen` if it is the only one. */
  function locate(selected) {
    const place = { ...map.locate(selected), tokens: selected.tokens };
    const first = firstIndex(place, selected);
    if (!isPresent(ids[first])) return { place, first: null, chosen: null };
    const isOneToken = place.key === "token" || place.key === "offset";
    return { place, first, chosen: isOneToken ? first : null };
  }

  const bytesOf = (index) => tokens.spellings[ids[index]].replace(/(..)(?=.)/g, "$1 ");
  const training = { isCut, trainingOf, mistakeAt };
  return { texts, partial, originOf, pick, ...training, isFrom, locate, bytesOf };
}

/** The key to the colours and marks that these tokens have. */
function tokenLegend(tokens, reader) {
  const colours = new Set(tokens.origins.map(([, path, , role]) => roleColour(role, path)));
  const hasRoles = tokens.origins.some(([line]) => line !== null);
  const colourName = (colour) => (colour === "own" ? "template" : colour);
  const cutLabel = `cut off at ${formatNumber(tokens.max_length ?? 0)} tokens`;
  const mistakes = new Set(tokens.expected?.map((_, index) => reader.mistakeAt(index)));
  return h(
    ".legend",
    hasRoles && [...colours].map((colour) => swatch([colour, "role"], colourName(colour))),
    swatch("special", "special"),
    tokens.mask_method && swatch("masked", "trained"),
    Object.entries(MISTAKES).map(([name, label]) => mistakes.has(name) && swatch(name, label)),
    tokens.partial.length > 0 && swatch("partial", "part of a character"),
    tokens.straddling.length > 0 && swatch("odd", "two origins"),
    reader.isCut(tokens.ids.length - 1) && swatch("cut", cutLabel),
  );
}

/** The card that shows tokens, in at most `rows` rows. A click on one selects it. */
export function tokensView(tokens, selection, map, rows) {
  const { ids, mask } = tokens;
  const reader = tokenReader(tokens, selection, map);
  const specialIds = new Set(tokens.special_ids);
  const straddling = new Set(tokens.straddling);
  const detail = h(".detail", { "aria-live": "polite" });
  let located = reader.locate({});

  function drawToken(index) {
    const id = ids[index];
    const { path, role } = reader.originOf(index);
    const isChosen = index === located.chosen;
    const classes = [
      roleColour(role, path),
      specialIds.has(id) && "special",
      mask[index] && "masked",
      reader.mistakeAt(index),
      straddling.has(index) && "odd",
      reader.isCut(index) && "cut",
      index === tokens.max_length && "cut-start",
      isChosen && "chosen",
      !isChosen && reader.isFrom(located.place, index) && "related",
    ];
    const title = `token ${index} · id ${id}`;
    return reader.texts.draw(index, { "data-pick": index, title, class: classes });
  }

  function describeToken(index) {
    const id = ids[index];
    const { line, path, message, role, messagePath } = reader.originOf(index);
    const turn = messagePath === `messages[${message}]` ? `message ${message}` : messagePath;
    return joinWithDots(
      `Token ${index}`,
      `id ${id}`,
      `bytes ${reader.bytesOf(index)}`,
      specialIds.has(id) && "special",
      role && `${role}, ${turn}`,
      path,
      line && `written at line ${line}`,
      reader.trainingOf(index),
      reader.partial.has(index) && "holds part of a character",
      straddling.has(index) && "mixes two origins",
    );
  }

  const pane = tokenPane({
    ...reader.texts,
    label: "Tokens",
    rows,
    count: ids.length,
    drawToken,
    onpick: reader.pick,
    onmove: (step) => reader.pick((located.chosen ?? -1) + step),
  });
  selection.watch((selected) => {
    located = reader.locate(selected);
    fill(detail, located.chosen === null ? TOKENS_HINT : describeToken(located.chosen));
    detail.classList.toggle("wb-hint", located.chosen === null);
    pane.show(located.first);
  });
  const transfer = transferButtons("the ids", {
    name: () => fileName(tokens.tokenizer, "ids.json"),
    text: () => `[${ids.join(", ")}]`,
  });
  const note = `${describeLength(tokens)} · ${tokens.tokenizer}`;
  const legend = tokenLegend(tokens, reader);
  return withActions(card("Tokens", note, pane.node, detail, legend), transfer);
}

/** The card that charts the tokens of each part of the request, or null if there is one part. */
export function countsView(tokens) {
  const counts = Object.entries(tokens.counts);
  if (counts.length < 2) return null;
  const largestFirst = [...counts].sort(([, left], [, right]) => right - left);
  const largest = new Set(largestFirst.slice(0, MOST_COUNTS));
  const rows = counts.filter((entry) => largest.has(entry));
  const otherCounts = largestFirst.slice(MOST_COUNTS).map(([, count]) => count);
  if (otherCounts.length) rows.push([`${otherCounts.length} others`, sum(otherCounts)]);
  return card("Where the tokens go", null, stackedChart(rows, ""));
}
