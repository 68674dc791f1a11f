// The generated tokens, with the probability of each and the time that it took.

import { card, swatch } from "./components.js";
import { fill, h } from "./dom.js";
import { sum } from "./lists.js";
import { tokenPane } from "./pane.js";
import { formatNumber, joinWithDots, showWhitespace, textColumns } from "./text.js";

const MOST_BARS = 600;
const UNSURE_LOGPROB = Math.log(0.2);
const FAIR_LOGPROB = Math.log(0.7);
// The stylesheet names its colours after the parser's kinds of text.
const PHASE_COLOURS = {
  forward: "content",
  prefill: "content",
  sampling: "name",
  detokenization: "arguments",
  parsing: "reasoning",
  grammar: "discarded",
};
const OTHER_PHASE_COLOUR = "marker";

/** The chart's bars: one for each token after the first, or an even sample of a long output. */
function latencyBars(tokens) {
  const stride = Math.ceil((tokens.length - 1) / MOST_BARS);
  const bars = [];
  for (let index = 1; index < tokens.length; index += stride) {
    const token = tokens[index];
    const gapMs = token.time_ms - tokens[index - 1].time_ms;
    // A server's tokens have no phases, so their whole gap is drawn as one.
    const hasPhases = Boolean(sum(Object.values(token.phases_ms)));
    const phasesMs = hasPhases ? token.phases_ms : { forward: gapMs };
    bars.push({ index, text: token.text, gapMs, phasesMs, totalMs: sum(Object.values(phasesMs)) });
  }
  return bars;
}

function latencyLegend(tokens, tallestMs) {
  const noun = tokens[0].id === null ? "chunk" : "token";
  const phases = Object.keys(tokens[1].phases_ms).filter((phase) => phase in PHASE_COLOURS);
  return h(
    ".legend",
    h("span.note", `Time for each later ${noun}; the tallest is ${formatNumber(tallestMs)} ms`),
    phases.map((phase) => swatch(PHASE_COLOURS[phase], phase)),
    phases.length > 0 && swatch(OTHER_PHASE_COLOUR, "other"),
  );
}

function latencyChart(tokens, floorMs, pick) {
  const bars = latencyBars(tokens);
  // The tokens of a server's unstreamed answer all arrive at once.
  if (!bars.some((bar) => bar.totalMs)) return null;
  const tallestMs = Math.max(...bars.map((bar) => bar.totalMs), floorMs ?? 0) || 1;
  const percentOf = (ms) => (100 * ms) / tallestMs;

  function drawPhase([phase, ms]) {
    const colour = PHASE_COLOURS[phase] ?? OTHER_PHASE_COLOUR;
    return h("span.bar", { class: colour, style: `height:${percentOf(ms)}%` });
  }

  function drawBar({ index, text, gapMs, phasesMs }) {
    const title = `${showWhitespace(text)} · ${formatNumber(gapMs)} ms`;
    const phases = Object.entries(phasesMs).map(drawPhase);
    return h(".column", { title, onclick: () => pick(index) }, phases);
  }

  const chart = h(".chart", bars.map(drawBar));
  if (floorMs) {
    const label = h("span", `bandwidth floor ${formatNumber(floorMs)} ms`);
    chart.append(h(".floor", { style: `bottom:${percentOf(floorMs)}%` }, label));
  }
  return [chart, latencyLegend(tokens, tallestMs)];
}

function confidenceColour({ logprob }) {
  if (logprob < UNSURE_LOGPROB) return "unsure";
  if (logprob < FAIR_LOGPROB) return "fair";
  return "own";
}

function confidenceLegend(tokens) {
  if (tokens[0].logprob === null) return null;
  const anyOverruled = tokens.some((token) => token.overruled);
  return h(
    ".legend",
    swatch("fair", "p below 70%"),
    swatch("unsure", "p below 20%"),
    anyOverruled && swatch("overruled", "overruled by the constraint"),
  );
}

function formatProbability(logprob) {
  return `${formatNumber(100 * Math.exp(logprob))}%`;
}

function drawAlternative({ text, logprob }) {
  return h("span.token.own", `${showWhitespace(text)} ${formatProbability(logprob)}`);
}

function generatedTokenDetails(token, index) {
  const { id, logprob, entropy, state, overruled } = token;
  const phases = Object.entries(token.phases_ms);
  const summary = joinWithDots(
    `#${index}`,
    id !== null && `id ${id}`,
    `at ${formatNumber(token.time_ms)} ms`,
    logprob !== null && `p ${formatProbability(logprob)} (log ${formatNumber(logprob)})`,
    entropy !== null && `entropy ${formatNumber(entropy)}`,
    state && `state ${state}`,
    overruled && "the constraint overruled the model",
    ...phases.map(([phase, ms]) => `${phase} ${formatNumber(ms)} ms`),
  );
  return [h(".detail", summary), h(".wrap", token.alternatives.map(drawAlternative))];
}

/**
 * The card of the generated tokens, or null if there are none.
 *
 * `floorMs`, if given, is the least time that the memory's bandwidth allows for one token.
 */
export function timelineView(tokens, selection, note, floorMs) {
  if (!tokens.length) return null;
  const detail = h("div", { "aria-live": "polite" });
  let chosenIndex = null;

  function pick(index) {
    if (tokens[index]) selection.choose("generated", { generated: index });
  }

  function drawToken(index) {
    const token = tokens[index];
    const classes = [
      confidenceColour(token),
      token.overruled && "overruled",
      index === chosenIndex && "chosen",
    ];
    const text = showWhitespace(token.text) || "∅";
    return h("span.token", { "data-pick": index, class: classes }, text);
  }

  const pane = tokenPane({
    label: "Generated tokens",
    rows: 8,
    count: tokens.length,
    columnsOf: (index) => Math.max(textColumns(tokens[index].text), 1),
    breaksAfter: (index) => tokens[index].text.endsWith("\n"),
    drawToken,
    onpick: pick,
    onmove: (step) => pick((chosenIndex ?? -1) + step),
  });
  selection.watch((selected) => {
    // The parser takes one step for each generated token.
    const index = selected.generated ?? selected.step;
    if (tokens[index]) {
      chosenIndex = index;
      fill(detail, generatedTokenDetails(tokens[index], index));
    } else {
      chosenIndex = null;
      fill(detail, h(".detail", "Click one for its time, probability and alternatives."));
    }
    pane.show(chosenIndex);
  });
  const chart = latencyChart(tokens, floorMs, pick);
  return card("Generation", note, pane.node, detail, confidenceLegend(tokens), chart);
}
