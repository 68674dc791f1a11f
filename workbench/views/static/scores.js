// A conversation's tokens coloured by their loss, and a dataset's rows ranked by theirs.

import { button, card, fact, swatch, table } from "./components.js";
import { fill, h, isPresent } from "./dom.js";
import { tokenPane } from "./pane.js";
import { formatNumber, joinWithDots, plural, showWhitespace } from "./text.js";
import { tokenTexts } from "./token-text.js";

const SCORED_ROWS = 12;
const RANKED_ROWS_A_PAGE = 25;
const SCORES_HINT = "Click a token for its loss, its rank, and what the model expected.";
// Each colour, the least value that gets it, and its label.
const LOSS_COLOURS = [
  ["loss-3", 6, "6 or more"],
  ["loss-2", 3, "3 to 6"],
  ["loss-1", 1, "1 to 3"],
  ["loss-0", -Infinity, "loss under 1"],
];
const LOSS_CHANGE_COLOURS = [
  ["loss-3", 2, "2 or more higher"],
  ["loss-1", 0.3, "higher"],
  ["loss-0", -0.3, "within 0.3"],
  ["gain-1", -2, "lower"],
  ["gain-2", -Infinity, "loss over 2 lower"],
];

function chanceText(probability) {
  if (!isPresent(probability)) return null;
  return probability < 0.00001 ? "under 0.001%" : `${formatNumber(100 * probability)}%`;
}

function lossText(loss) {
  return isPresent(loss) ? loss.toFixed(3) : null;
}

/** A value, and in brackets the other model's if there is one. */
function besideOther(ours, theirs) {
  return isPresent(ours) && isPresent(theirs) ? `${ours} (${theirs})` : ours;
}

function scoreFacts(scores) {
  const other = scores.against;
  const both = (format, name) => besideOther(format(scores[name]), format(other?.[name]));
  const trained = scores.mask.filter(Boolean).length;
  return h(
    ".facts",
    fact("Model", scores.model),
    fact("In brackets", other?.model),
    fact("Loss", both(lossText, "loss")),
    fact("Trained", `${formatNumber(trained)} of ${plural(scores.ids.length, "token")}`),
    fact("Stops at the end", both(chanceText, "stop_probability")),
    fact("Starts a call", both(chanceText, "call_probability")),
  );
}

function expectedTokens(label, scores, index) {
  const chips = scores.alternatives[index].map(([text, logprob]) =>
    h("span.token.own", `${showWhitespace(text) || "∅"} ${chanceText(Math.exp(logprob))}`),
  );
  return h(".wrap", h("span.note", `${label}: `), chips);
}

function scoredTokenDetails(scores, index) {
  if (index === 0) return h(".detail", "Token 0 · nothing comes before it, so it has no loss");
  const other = scores.changes && scores.against;
  const both = (read) => besideOther(read(scores), other ? read(other) : null);
  const summary = joinWithDots(
    `Token ${index}`,
    `id ${scores.ids[index]}`,
    scores.roles[index],
    scores.mask[index] ? "trained" : "not trained",
    `loss ${both(({ logprobs }) => lossText(-logprobs[index]))}`,
    `p ${both(({ logprobs }) => chanceText(Math.exp(logprobs[index])))}`,
    `rank ${both(({ ranks }) => formatNumber(ranks[index]))}`,
  );
  return [
    h(".detail", summary),
    expectedTokens("Expected", scores, index),
    other && expectedTokens(`By ${other.model}`, other, index),
  ];
}

function scoredTokensCard(scores, selection) {
  const { ids, logprobs, mask, changes } = scores;
  const partialIds = new Set(scores.partial_ids);
  const texts = tokenTexts(
    (index) => scores.texts[ids[index]],
    (index) => (partialIds.has(ids[index]) ? scores.spellings[ids[index]] : undefined),
  );
  const detail = h("div", { "aria-live": "polite" });
  const legend = h(".legend");
  let showsChange = Boolean(changes);
  let chosen = null;

  function pick(index) {
    if (index >= 0 && index < ids.length) selection.choose("token", { token: index });
  }

  function drawToken(index) {
    const value = showsChange ? changes[index] : -logprobs[index];
    const [colour] = (showsChange ? LOSS_CHANGE_COLOURS : LOSS_COLOURS).find(
      ([, low]) => value >= low,
    );
    const classes = [colour, mask[index] ? "masked" : "unscored", index === chosen && "chosen"];
    const title = index > 0 && `${showsChange ? "change" : "loss"} ${lossText(value)}`;
    return texts.draw(index, { "data-pick": index, title, class: classes });
  }

  function drawLegend() {
    const colours = (showsChange ? LOSS_CHANGE_COLOURS : LOSS_COLOURS).toReversed();
    const label = showsChange ? "Colour by loss" : "Colour by change";
    fill(
      legend,
      colours.map(([colour, , text]) => swatch(colour, text)),
      swatch("masked", "trained"),
      changes && button(label, switchColours, { class: "small" }),
    );
  }

  function switchColours() {
    showsChange = !showsChange;
    drawLegend();
    pane.show(chosen);
  }

  const pane = tokenPane({
    ...texts,
    label: "Scored tokens",
    rows: SCORED_ROWS,
    count: ids.length,
    drawToken,
    onpick: pick,
    onmove: (step) => pick((chosen ?? -1) + step),
  });
  selection.watch(({ token }) => {
    chosen = isPresent(ids[token]) ? token : null;
    fill(detail, chosen === null ? h(".detail", SCORES_HINT) : scoredTokenDetails(scores, chosen));
    pane.show(chosen ?? scores.worst_token);
  });
  drawLegend();
  const note = `trained part: ${scores.trained_part} · ${scores.dtype}`;
  return card("Loss of each token", note, pane.node, detail, legend);
}

function turnsCard(scores, selection) {
  const hasCalls = scores.turns.some((turn) => turn.call_opening);

  function turnCells(turn, index) {
    const other = scores.other_turns[index];
    const both = (read) => besideOther(read(turn), other ? read(other) : null);
    const goTo = (token) => () => selection.choose("token", { token });
    const rival = turn.rival && showWhitespace(turn.rival.text);
    return [
      button(turn.path ?? `token ${turn.start}`, goTo(turn.start), { class: "small" }),
      turn.role,
      turn.tokens,
      turn.trained_tokens,
      both(({ loss }) => lossText(loss)),
      both(({ loss, tokens }) => (loss * tokens).toFixed(1)),
      both((one) => chanceText(one.stop_probability)),
      rival && [h("code", rival), ` ${chanceText(Math.exp(turn.rival.logprob))}`],
      hasCalls && [
        both((one) => chanceText(one.call_probability)),
        turn.call_opening && [" ", h("code", showWhitespace(turn.call_opening))],
      ],
    ];
  }

  const head = ["Turn", "Role", "Tokens", "Trained", "Loss", "Summed", "Stops", "Or goes on with"];
  const rows = scores.turns.map(turnCells);
  return card("Turns", null, table([...head, hasCalls && "Starts a call"], rows));
}

/** The cards of one conversation's scores. */
export function scoresView(scores, selection) {
  return [scoreFacts(scores), scoredTokensCard(scores, selection), turnsCard(scores, selection)];
}

function rankedColumns(ranking, act) {
  const openButton = (line) =>
    button(String(line), () => act("score", line), { "aria-label": `Score row ${line}` });
  const columns = {
    Row: ({ line }) => (act ? openButton(line) : line),
    Id: (row) => isPresent(row.id) && String(row.id),
    Loss: (row) => besideOther(lossText(row.loss), lossText(row.against_loss)),
    Rejected: (row) => lossText(row.rejected_loss),
    Tokens: (row) => row.trained_tokens,
    Stops: (row) => chanceText(row.stop_probability),
    "Its worst token": (row) => [
      h("code", showWhitespace(row.worst_after)),
      h("span.token.loss-2", showWhitespace(row.worst_text)),
    ],
    "Loss there": (row) => lossText(row.worst_loss),
    Expected: (row) => h("code", showWhitespace(row.expected) || "∅"),
  };
  if (!ranking.rows.some((row) => isPresent(row.rejected_loss))) columns.Rejected = null;
  if (!ranking.rows.some((row) => isPresent(row.id))) columns.Id = null;
  return Object.entries(columns).filter(([, cell]) => cell);
}

function rankedRowsCard(ranking, act) {
  const columns = rankedColumns(ranking, act);
  const body = h(".stack");

  function show(rowCount) {
    const rows = ranking.rows.slice(0, rowCount).map((row) => columns.map(([, cell]) => cell(row)));
    const more = button("Show more", () => show(4 * rowCount));
    const names = columns.map(([name]) => name);
    fill(body, table(names, rows), rowCount < ranking.rows.length && h(".controls", more));
  }

  show(RANKED_ROWS_A_PAGE);
  const hint = act ? "click a row's number for its tokens" : "open a row with .scores(line)";
  return card("Highest loss first", hint, body);
}

/** The cards of a dataset's ranking. `act(action, value)` asks the host for a row's scores. */
export function rankingView(ranking, act) {
  const facts = h(
    ".facts",
    fact("Dataset", ranking.source.split(/[\\/]/).at(-1)),
    fact("Model", ranking.model),
    fact("In brackets", ranking.against),
    fact("Rows", formatNumber(ranking.rows.length)),
    fact("Loss", besideOther(lossText(ranking.loss), lossText(ranking.against_loss))),
    fact("Stops (median)", chanceText(ranking.stop_probability)),
  );
  return [
    facts,
    !ranking.complete && h(".notice", "Stopped early: this covers only the rows scored so far."),
    rankedRowsCard(ranking, act),
  ];
}
