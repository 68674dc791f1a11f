// A prompt's tokens, and how many of them each part of the request takes.

import { stackedChart } from "./charts.js";
import { card } from "./components.js";
import { fill, h, isPresent } from "./dom.js";
import { floorIndex, sum } from "./lists.js";
import { tokenPane } from "./pane.js";
import { roleColour } from "./roles.js";
import { formatNumber, joinWithDots, showWhitespace, textColumns } from "./text.js";

const MOST_COUNTS = 12;
const TOKENS_HINT =
  "Click a token, or use the arrow keys. " +
  "Bold is special; dashed splits a character or mixes origins.";

/** How each id is drawn. A long prompt repeats its ids, so this is worked out once for each. */
function appearancesById(texts) {
  const appearances = new Map();
  for (const [id, text] of Object.entries(texts)) {
    appearances.set(Number(id), {
      text: showWhitespace(text) || "∅",
      columns: textColumns(text),
      endsLine: text.endsWith("\n"),
    });
  }
  return appearances;
}

/** The count of tokens, and its share of the model's context if that is known. */
function describeLength({ ids, context_length: contextLength }) {
  const count = formatNumber(ids.length);
  if (!contextLength) return count;
  const percent = formatNumber((100 * ids.length) / contextLength);
  return `${count} of ${formatNumber(contextLength)} (${percent}%)`;
}

/** The card that shows tokens, in at most `rows` rows. A click on one selects it. */
export function tokensView(tokens, selection, map, rows) {
  const { ids, starts, mask } = tokens;
  const specialIds = new Set(tokens.special_ids);
  const straddling = new Set(tokens.straddling);
  const partial = new Set(tokens.partial);
  const appearances = appearancesById(tokens.texts);
  const detail = h(".detail", { "aria-live": "polite" });
  let place = map.locate({});
  let chosenIndex = null;

  function originOf(index) {
    const [line, path, message, role] = tokens.origins[tokens.origin[index]];
    return { line, path, message, role };
  }

  function pick(index) {
    if (index < 0 || index >= ids.length) return;
    const { line, path } = originOf(index);
    selection.choose("token", { token: index, offset: starts[index], line, path });
  }

  /** Whether a token comes from the selected span, line or field. */
  function isRelated(index) {
    if (map.spans.length) return place.includes(map.spanAt(starts[index]));
    // Tokens that are shown without their prompt have no spans, but know their own origins.
    if (place.key === "line") return originOf(index).line === place.line;
    if (place.key === "path") return originOf(index).path === place.path;
    return false;
  }

  function drawToken(index) {
    const id = ids[index];
    const { path, role } = originOf(index);
    const isChosen = index === chosenIndex;
    const classes = [
      roleColour(role, path),
      specialIds.has(id) && "special",
      mask[index] && "masked",
      (partial.has(index) || straddling.has(index)) && "odd",
      isChosen && "chosen",
      !isChosen && isRelated(index) && "related",
    ];
    const title = `token ${index} · id ${id}`;
    return h("span.token", { "data-pick": index, title, class: classes }, appearances.get(id).text);
  }

  function describeToken(index) {
    const id = ids[index];
    const { line, path, message, role } = originOf(index);
    const spacedBytes = tokens.spellings[id].replace(/(..)(?=.)/g, "$1 ");
    const training = mask[index] ? "trained" : "not trained";
    return joinWithDots(
      `Token ${index}`,
      `id ${id}`,
      `bytes ${spacedBytes}`,
      specialIds.has(id) && "special",
      role && `${role}, message ${message}`,
      path,
      line && `line ${line}`,
      tokens.mask_method && training,
      partial.has(index) && "holds part of a character",
      straddling.has(index) && "mixes two origins",
    );
  }

  function firstSelectedIndex(selected) {
    if (place.key === "token") return selected.token;
    if (!isPresent(place.offset)) return null;
    return floorIndex(ids.length, (index) => starts[index], place.offset);
  }

  const pane = tokenPane({
    label: "Tokens",
    rows,
    count: ids.length,
    columnsOf: (index) => appearances.get(ids[index]).columns,
    breaksAfter: (index) => appearances.get(ids[index]).endsLine,
    drawToken,
    onpick: pick,
    onmove: (step) => pick((chosenIndex ?? -1) + step),
  });
  selection.watch((selected) => {
    place = map.locate(selected);
    const firstIndex = firstSelectedIndex(selected);
    const isOneToken = place.key === "token" || place.key === "offset";
    if (isOneToken && firstIndex < ids.length) {
      chosenIndex = firstIndex;
      fill(detail, describeToken(chosenIndex));
    } else {
      chosenIndex = null;
      fill(detail, TOKENS_HINT);
    }
    pane.show(firstIndex);
  });
  return card("Tokens", `${describeLength(tokens)} · ${tokens.tokenizer}`, pane.node, detail);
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
