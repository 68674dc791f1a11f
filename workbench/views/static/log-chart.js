// The chart of a run: a column for each step, cut by what fills its prompt.

import { swatch } from "./components.js";
import { h, isPresent } from "./dom.js";
import { sum } from "./lists.js";
import { PART_COLOURS, stepSizes } from "./log-step.js";
import { formatNumber, joinWithDots } from "./text.js";

const MOST_COLUMNS = 400;

/** The steps that get a column. Of several that must share one, a break wins, or else the last. */
function chartedSteps(steps) {
  const stride = Math.ceil(steps.length / MOST_COLUMNS);
  const charted = [];
  for (let start = 0; start < steps.length; start += stride) {
    const group = steps.slice(start, start + stride);
    charted.push(group.find((step) => step.break_path) ?? group.at(-1));
  }
  return charted;
}

function columnTitle(log, step) {
  const { prompt, reusable } = stepSizes(log, step);
  if (!isPresent(prompt)) return `Step ${step.index}: no prompt`;
  return joinWithDots(
    `Step ${step.index}: ${formatNumber(prompt)} ${log.unit}`,
    `${formatNumber(reusable ?? 0)} reusable`,
    step.break_path && `breaks at ${step.break_path}`,
  );
}

function stepColumn(log, step, largest, open) {
  const { prompt, reusable } = stepSizes(log, step);
  const percent = (size) => `${(100 * (size ?? 0)) / largest}%`;
  // Without a tokenizer, the parts are estimates, which need not add up to the server's count.
  const scale = (prompt ?? 0) / (sum(Object.values(step.context)) || 1);
  const bars = Object.entries(PART_COLOURS).map(([kind, colour]) => {
    const size = step.context[kind];
    return size > 0 && h("span.bar", { class: colour, style: `height:${percent(size * scale)}` });
  });
  const attributes = {
    title: columnTitle(log, step),
    "data-step": step.index,
    onclick: () => open(step.index),
  };
  return h(
    ".column",
    attributes,
    bars,
    step.break_path && h("span.break-mark", "▼"),
    h("span.reuse-mark", { style: `bottom:${percent(reusable)}` }),
  );
}

/** The chart of some steps, with its key. A click on a column calls `open(index)`. */
export function logChart(log, steps, open) {
  const largest = steps.reduce((most, step) => Math.max(most, stepSizes(log, step).prompt ?? 0), 1);
  const columns = chartedSteps(steps).map((step) => stepColumn(log, step, largest, open));
  const kinds = Object.entries(PART_COLOURS).filter(([kind]) =>
    steps.some((step) => step.context[kind]),
  );
  const legend = h(
    ".legend",
    kinds.map(([kind, colour]) => swatch(colour, kind)),
    h("span", "━ reusable up to here"),
    h("span", h("span.break-mark", "▼"), " break"),
  );
  const top = h("span.chart-top.note", `${formatNumber(largest)} ${log.unit}`);
  const ends = [steps[0], steps.at(-1)].map((step) => h("span", `step ${step.index}`));
  return [h(".chart.log-chart", top, columns), h(".axis", ends[0], legend, ends[1])];
}
