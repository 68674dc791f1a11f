// The profiler's reports: one profile, a sweep over settings, and two profiles compared.

import { barChart } from "./charts.js";
import { card, fact, table } from "./components.js";
import { h } from "./dom.js";
import { formatNumber } from "./text.js";
import { timelineView } from "./timeline.js";
import { meanFact, metricsTable, waterfallView } from "./timings.js";

const BYTES_PER_MIB = 2 ** 20;

function profileFacts({ model, metrics, floor, runs, settings }) {
  return h(
    ".facts",
    fact("Model", model),
    meanFact("TTFT", metrics.ttft_ms, "ms"),
    meanFact("TPOT", metrics.tpot_ms, "ms"),
    meanFact("Throughput", metrics.throughput_tokens_per_s, "tokens/s"),
    meanFact("Output in all", metrics.output_tokens_per_s, "tokens/s"),
    meanFact("Answered", metrics.requests_per_s, "requests/s"),
    fact("Floor", floor && `${formatNumber(floor.floor_ms)} ms`),
    fact(settings.concurrency ? "Requests" : "Runs", runs),
  );
}

function describeLastRun(floor) {
  if (!floor) return "last run";
  const megabytes = formatNumber(floor.bytes_per_token / 1e6);
  const gigabytesPerSecond = formatNumber(floor.bandwidth_bytes_per_s / 1e9);
  return `last run · a step reads ${megabytes} MB at ${gigabytesPerSecond} GB/s`;
}

function operatorsCard(operators) {
  const byLayer = barChart(Object.entries(operators.by_layer), "ms");
  const byOperator = barChart(Object.entries(operators.by_operator), "ms");
  let title = `Decoding is ${operators.bound}`;
  if (operators.bound === "unknown") title = "What bounds decoding is unknown";
  if (!Object.keys(operators.by_operator).length) {
    return card(title, null, h("p", operators.explanation));
  }
  return card(
    title,
    "ms for each token",
    h("p", operators.explanation),
    h(".grid", byLayer, byOperator),
  );
}

function describeTrialTokens({ times, token_change: change }) {
  if (!times) return "";
  if (!change) return "same";
  const { index, before, after } = change;
  return `token ${index} is ${JSON.stringify(after)}, not ${JSON.stringify(before)}`;
}

function describeTrialSettings(settings) {
  const changes = Object.entries(settings).map(([name, value]) => `${name} ${value}`);
  return changes.join(", ");
}

function trialRow(trial) {
  const { settings, outcome, times, speedup } = trial;
  const figures = [times?.ttft_ms, times?.tpot_ms, speedup].map((figure) => figure ?? "");
  return [describeTrialSettings(settings), outcome, ...figures, describeTrialTokens(trial)];
}

function tuningCard(tuning) {
  const { trials, flags, python } = tuning;
  const headings = ["Setting", "Outcome", "TTFT ms", "TPOT ms", "Against the leader", "Tokens"];
  const reasons = trials
    .filter(({ reason }) => reason)
    .map(({ settings, reason }) => h("p.note", `${describeTrialSettings(settings)}: ${reason}`));
  return card(
    "Tuning",
    `${tuning.verdict} · ${formatNumber(tuning.spent_s)} s of ${formatNumber(tuning.budget_s)}`,
    h("p", tuning.summary),
    flags && h("p", "Add to trace, profile or ui: ", h("code", flags)),
    python && h("pre", python),
    table(headings, trials.map(trialRow)),
    reasons,
  );
}

function resourceRow([name, value]) {
  if (!name.endsWith("_bytes")) return [name, value, ""];
  return [name.replace(/_bytes$/, ""), value / BYTES_PER_MIB, "MiB"];
}

function resourcesCard(profile) {
  const coldRows = Object.entries(profile.cold_ms).map(([name, ms]) => [`cold: ${name}`, ms, "ms"]);
  const rows = [...coldRows, ...Object.entries(profile.resources).map(resourceRow)];
  if (!rows.length) return null;
  return card("Cold costs and resources", null, table(["What", "Value", ""], rows));
}

/** The cards of one profile. */
export function profileView(profile, selection) {
  const { floor, operators } = profile;
  const settings = Object.entries(profile.settings).map(([name, value]) => `${name} ${value}`);
  const meanParts = Object.entries(profile.waterfall_ms).map(([name, { mean }]) => [name, mean]);
  return [
    profileFacts(profile),
    h("p.note", `${profile.device} · ${settings.join(" · ")}`),
    profile.tuning && tuningCard(profile.tuning),
    floor?.caveats?.map((caveat) => h("p.note", `The floor: ${caveat}`)),
    waterfallView(Object.fromEntries(meanParts)),
    timelineView(profile.tokens, selection, describeLastRun(floor), floor?.floor_ms),
    operators && operatorsCard(operators),
    card("Metrics", null, metricsTable(profile.metrics)),
    resourcesCard(profile),
  ];
}

function differenceRow({ metric, before, after, ratio, verdict }) {
  const ratioText = ratio === null ? "–" : `${ratio.toFixed(2)}×`;
  return [metric, before, after, ratioText, verdict];
}

/** The card that compares two profiles, metric by metric. */
export function profileComparisonView({ before, after, differences }) {
  const headings = ["Metric", "Before", "After", "Ratio", "Verdict"];
  const rows = differences.map(differenceRow);
  return card("Two profiles", `${before} → ${after}`, table(headings, rows));
}
