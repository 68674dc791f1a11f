// Measured times, as traces and profiles both show them.

import { stackedChart } from "./charts.js";
import { card, fact, table } from "./components.js";
import { sum } from "./lists.js";
import { formatNumber } from "./text.js";

/** The card that splits the time to the first token into its parts, or null if it has none. */
export function waterfallView(partsMs) {
  const parts = Object.entries(partsMs);
  if (!parts.length) return null;
  const rows = parts.map(([name, ms]) => [name, ms, name === "remainder" && "marker"]);
  const note = `${formatNumber(sum(Object.values(partsMs)))} ms, in parts that don't overlap`;
  return card("Time to first token", note, stackedChart(rows, "ms"));
}

/** A table with the statistics of each metric. */
export function metricsTable(metrics) {
  const rows = Object.entries(metrics).map(([name, statistics]) => {
    const { mean, std, p50, p90, p99, samples } = statistics;
    return [name, mean, std, p50, p90, p99, samples.length];
  });
  return table(["Metric", "Mean", "Std", "p50", "p90", "p99", "Samples"], rows);
}

/** A metric's mean under its label, or null if it was not measured. */
export function meanFact(label, statistics, unit) {
  if (!statistics) return null;
  return fact(label, `${formatNumber(statistics.mean)} ${unit}`);
}
