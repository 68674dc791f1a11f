// Where the time went: the waterfall, the token timeline, and the profiler's reports.

import { bars, card, fact, fill, h, number, plural, swatch, table, visible } from "./dom.js";
import { pane } from "./pane.js";
import { textColumns } from "./tokens.js";

const MOST_BARS = 600;
const PHASES = {
  forward: "content",
  prefill: "content",
  sampling: "name",
  detokenization: "arguments",
  parsing: "reasoning",
  grammar: "discarded",
};

export function waterfallView(parts) {
  const rows = Object.entries(parts).map(([name, ms]) => [name, ms, name === "remainder" && "marker"]);
  const total = rows.reduce((sum, [, ms]) => sum + ms, 0);
  return rows.length
    ? card(
        "Time to first token",
        `${number(total)} ms, in parts that don't overlap`,
        bars(rows, "ms", { stacked: true }),
      )
    : null;
}

function latencyChart(tokens, floorMs, pick) {
  const stride = Math.ceil((tokens.length - 1) / MOST_BARS);
  const later = tokens
    .map((token, index) => ({ token, index, gap: token.time_ms - tokens[index - 1]?.time_ms }))
    .filter(({ index }) => index && (index - 1) % stride === 0);
  if (!later.length) return null;
  const sum = (token) => Object.values(token.phases_ms).reduce((total, ms) => total + ms, 0);
  const top = Math.max(...later.map(({ token, gap }) => sum(token) || gap), floorMs ?? 0) || 1;
  const column = ({ token, index, gap }) =>
    h(
      ".column",
      { title: `${visible(token.text)} · ${number(gap)} ms`, onclick: () => pick(index) },
      (sum(token) ? Object.entries(token.phases_ms) : [["forward", gap]]).map(([name, ms]) =>
        h("span.bar", { class: PHASES[name] ?? "marker", style: `height:${(100 * ms) / top}%` }),
      ),
    );
  const floor =
    floorMs &&
    h(".floor", { style: `bottom:${(100 * floorMs) / top}%` }, h("span", `bandwidth floor ${number(floorMs)} ms`));
  const names = Object.keys(later[0].token.phases_ms).filter((name) => name in PHASES);
  return [
    h(".chart", later.map(column), floor),
    h(
      ".legend",
      h(
        "span.note",
        `Time for each later ${tokens[0].id === null ? "chunk" : "token"}; the tallest is ${number(top)} ms`,
      ),
      names.map((name) => swatch(PHASES[name], name)),
      names.length > 0 && swatch("marker", "other"),
    ),
  ];
}

export function timelineView(tokens, selection, note, floorMs) {
  if (!tokens.length) return null;
  const detail = h("div", { "aria-live": "polite" });
  let current = null;
  const pick = (index) => tokens[index] && selection.choose("generated", { generated: index });
  const doubt = (token) => (token.logprob < Math.log(0.2) ? "unsure" : token.logprob < Math.log(0.7) ? "fair" : "own");
  const chip = (index) =>
    h(
      "span.token",
      {
        "data-at": index,
        class: [doubt(tokens[index]), tokens[index].overruled && "overruled", index === current && "chosen"],
      },
      visible(tokens[index].text) || "∅",
    );
  const view = pane({
    label: "Generated tokens",
    rows: 8,
    count: tokens.length,
    onpick: pick,
    onmove: (delta) => pick((current ?? -1) + delta),
    width: (index) => Math.max(textColumns(tokens[index].text), 1) + 0.6,
    breaksAfter: (index) => tokens[index].text.endsWith("\n"),
    paint: (start, end) => Array.from({ length: end - start }, (_, at) => chip(start + at)),
  });
  const percent = (logprob) => `${number(100 * Math.exp(logprob))}%`;
  const describe = (token) => [
    h(
      ".detail",
      [
        `#${current}`,
        token.id !== null && `id ${token.id}`,
        `at ${number(token.time_ms)} ms`,
        token.logprob !== null && `p ${percent(token.logprob)} (log ${number(token.logprob)})`,
        token.entropy !== null && `entropy ${number(token.entropy)}`,
        token.state && `state ${token.state}`,
        token.overruled && "the constraint overruled the model",
        ...Object.entries(token.phases_ms).map(([name, ms]) => `${name} ${number(ms)} ms`),
      ]
        .filter(Boolean)
        .join(" · "),
    ),
    h(
      ".wrap",
      token.alternatives.map((other) => h("span.token.own", `${visible(other.text)} ${percent(other.logprob)}`)),
    ),
  ];
  selection.watch((now) => {
    current = tokens[now.generated ?? now.step] ? (now.generated ?? now.step) : null;
    fill(
      detail,
      current === null
        ? h(".detail", "Click one for its time, probability and alternatives.")
        : describe(tokens[current]),
    );
    view.show(current);
  });
  const legend =
    tokens[0].logprob !== null &&
    h(
      ".legend",
      swatch("fair", "p below 70%"),
      swatch("unsure", "p below 20%"),
      tokens.some((token) => token.overruled) && swatch("overruled", "overruled by the constraint"),
    );
  return card("Generation", note, view.node, detail, legend, latencyChart(tokens, floorMs, pick));
}

export const metricsTable = (metrics) =>
  table(
    ["Metric", "Mean", "Std", "p50", "p90", "p99", "Samples"],
    Object.entries(metrics).map(([name, { mean, std, p50, p90, p99, samples }]) => [
      name,
      mean,
      std,
      p50,
      p90,
      p99,
      samples.length,
    ]),
  );

export const meanFact = (label, stat, unit) => fact(label, stat && `${number(stat.mean)} ${unit}`);

export function profileView(profile, selection) {
  const { metrics, floor, operators } = profile;
  const resource = ([name, value]) =>
    name.endsWith("_bytes") ? [name.slice(0, -6), value / 2 ** 20, "MiB"] : [name, value, ""];
  const others = [
    ...Object.entries(profile.cold_ms).map(([name, ms]) => [`cold: ${name}`, ms, "ms"]),
    ...Object.entries(profile.resources).map(resource),
  ];
  const settings = Object.entries(profile.settings)
    .map(([name, value]) => `${name} ${value}`)
    .join(" · ");
  return [
    h(
      ".facts",
      fact("Model", profile.model),
      meanFact("TTFT", metrics.ttft_ms, "ms"),
      meanFact("TPOT", metrics.tpot_ms, "ms"),
      meanFact("Throughput", metrics.throughput_tokens_per_s, "tokens/s"),
      fact("Floor", floor && `${number(floor.floor_ms)} ms`),
      fact("Runs", profile.runs),
    ),
    h("p.note", `${profile.device} · ${settings}`),
    waterfallView(Object.fromEntries(Object.entries(profile.waterfall_ms).map(([name, stat]) => [name, stat.mean]))),
    timelineView(
      profile.tokens,
      selection,
      floor
        ? `last run · a step reads ${number(floor.bytes_per_token / 1e6)} MB at ${number(floor.bandwidth_bytes_per_s / 1e9)} GB/s`
        : "last run",
      floor?.floor_ms,
    ),
    operators &&
      card(
        `Decoding is ${operators.bound}`,
        "ms for each token",
        h("p", operators.explanation),
        h(".grid", bars(Object.entries(operators.by_layer), "ms"), bars(Object.entries(operators.by_operator), "ms")),
      ),
    card("Metrics", null, metricsTable(metrics)),
    others.length > 0 && card("Cold costs and resources", null, table(["What", "Value", ""], others)),
  ];
}

export function sweepView({ model, axes, rows }) {
  const label = (row) => axes.map((axis) => `${axis} ${row[axis]}`).join(", ");
  const panel = (name, title) =>
    card(
      title,
      "mean ± 95% margin, against the first row",
      bars(
        rows.map((row) => [label(row), row[name] ?? 0]),
        "ms",
      ),
      table(
        ["Setting", "ms", "±", "Verdict"],
        rows.map((row) => [label(row), row[name] ?? "–", row[`${name}_margin`] ?? "–", row[`${name}_vs_first`] ?? "–"]),
      ),
    );
  return [
    h(".facts", fact("Model", model), fact("Sweep", plural(rows.length, "setting"))),
    panel("ttft_ms", "Time to first token"),
    panel("tpot_ms", "Time per output token"),
  ];
}

export const profileComparisonView = ({ before, after, differences }) =>
  card(
    "Two profiles",
    `${before} → ${after}`,
    table(
      ["Metric", "Before", "After", "Ratio", "Verdict"],
      differences.map((each) => [
        each.metric,
        each.before,
        each.after,
        each.ratio === null ? "–" : `${each.ratio.toFixed(2)}×`,
        each.verdict,
      ]),
    ),
  );
