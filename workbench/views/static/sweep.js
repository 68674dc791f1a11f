// A sweep: each metric under each setting, as bars on an axis, with their margins.

import { card, fact } from "./components.js";
import { h, isPresent } from "./dom.js";
import { formatNumber, plural } from "./text.js";

const SWEEP_METRICS = [
  { metric: "output_tokens_per_s", title: "Output of all requests", unit: "tokens/s" },
  { metric: "total_tokens_per_s", title: "Input and output of all requests", unit: "tokens/s" },
  { metric: "requests_per_s", title: "Requests answered", unit: "requests/s" },
  { metric: "ttft_ms", title: "Time to first token", unit: "ms" },
  { metric: "tpot_ms", title: "Time per output token", unit: "ms" },
  { metric: "throughput_tokens_per_s", title: "Throughput", unit: "tokens/s" },
];
const MOST_AXIS_STEPS = 5;

/** Round values from 0 to at least `largest`, evenly apart. */
function axisTicks(largest) {
  const roughStep = (largest || 1) / MOST_AXIS_STEPS;
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= roughStep);
  return Array.from({ length: Math.ceil((largest || 1) / step) + 1 }, (_, index) => index * step);
}

function sweepRow({ setting, mean, margin, verdict }, percentOf) {
  const track = h("span.track");
  let figure = "not measured";
  if (isPresent(mean)) {
    figure = formatNumber(mean);
    track.append(h("span.bar", { style: `width:${percentOf(mean)}%` }));
  }
  if (isPresent(mean) && isPresent(margin)) {
    figure += ` ± ${formatNumber(margin)}`;
    const low = percentOf(Math.max(mean - margin, 0));
    const style = `left:${low}%;width:${percentOf(mean + margin) - low}%`;
    track.append(h("span.error-mark", { style }));
  }
  return [h("span", setting), track, h("span.number", figure), h("span.note", verdict)];
}

function sweepCard({ axes, rows }, { metric, title, unit }) {
  const points = rows.map((row) => ({
    setting: axes.map((axis) => row[axis]).join(", "),
    mean: row[metric],
    margin: row[`${metric}_margin`],
    verdict: row[`${metric}_vs_first`],
  }));
  if (!points.some(({ mean }) => isPresent(mean))) return null;
  const ticks = axisTicks(
    Math.max(...points.map(({ mean, margin }) => (mean ?? 0) + (margin ?? 0))),
  );
  const percentOf = (value) => (100 * value) / ticks.at(-1);
  const labels = ticks.map((tick) =>
    h("span.tick", { style: `left:${percentOf(tick)}%` }, formatNumber(tick)),
  );
  const chart = h(
    ".bars.sweep",
    { style: `--wb-steps:${ticks.length - 1}` },
    points.map((point) => sweepRow(point, percentOf)),
    [h("span.note", axes.join(", ")), h(".ticks", labels), h("span.note.number", unit)],
  );
  const hasMargins = points.some(({ margin }) => isPresent(margin));
  const note = hasMargins ? "mean ± 95% margin" : "mean; a margin takes two runs or more";
  return card(title, note, chart);
}

/** The cards of a sweep. Each verdict compares a setting with the first. */
export function sweepView(sweep) {
  return [
    h(".facts", fact("Model", sweep.model), fact("Sweep", plural(sweep.rows.length, "setting"))),
    SWEEP_METRICS.map((metric) => sweepCard(sweep, metric)),
  ];
}
