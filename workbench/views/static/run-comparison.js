// Two runs side by side: their figures, and how their requests, prompts and outputs differ.

import { card, table } from "./components.js";
import { diffView } from "./diff.js";
import { h, isPresent } from "./dom.js";
import { badge } from "./findings.js";
import { dateAndTime } from "./history.js";
import { formatNumber } from "./text.js";

const RUN_FIGURES = {
  model: "Model",
  template: "Template",
  prompt_tokens: "Prompt tokens",
  output_tokens: "Output tokens",
  finish_reason: "Finish",
  ttft_ms: "TTFT, ms",
  tpot_ms: "TPOT, ms",
};

function runFigure(value) {
  if (!isPresent(value)) return "–";
  return typeof value === "number" ? formatNumber(value) : value;
}

function runFindings({ findings }) {
  if (!findings.length) return "none";
  return findings.map(({ severity, code, message }) =>
    h("span", { title: message }, badge(severity, code)),
  );
}

function runFiguresCard(runs) {
  const rows = Object.entries(RUN_FIGURES).map(([key, label]) => {
    const texts = runs.map((run) => runFigure(run[key]));
    const tag = texts[0] === texts[1] ? "span" : "b";
    return [label, ...texts.map((text) => h(tag, text))];
  });
  rows.push(["Findings", ...runs.map(runFindings)]);
  const [earlier, later] = runs.map((run) => dateAndTime(run.time));
  const headings = ["", `Earlier: ${earlier}`, `Later: ${later}`];
  return card("Figures", "what differs is bold", table(headings, rows));
}

function requestDifferencesCard({ request_differences: differences, has_more_differences: more }) {
  if (!differences.length) return card("Requests", null, h("b", "No difference"));
  const cell = (text) => (text === null ? h("span.note.cell", "absent") : h("code.cell", text));
  const rows = differences.map((row) => row.map(cell));
  const note = more && `the first ${differences.length} differences`;
  return card("Requests", note, table(["Field", "Earlier", "Later"], rows));
}

function stageDiffCard(title, note, diff, selection) {
  if (!diff) return card(title, null, h("p.note", "Not compared: one of the runs has none."));
  return card(title, note, diffView(diff, selection));
}

/** The cards that compare two runs. */
export function runComparisonView(comparison, selection) {
  const hasSeveralChoices = comparison.runs.some((run) => run.choices > 1);
  return [
    runFiguresCard(comparison.runs),
    requestDifferencesCard(comparison),
    stageDiffCard("Outputs", hasSeveralChoices && "choice 0", comparison.output, selection),
    stageDiffCard("Prompts", null, comparison.prompt, selection),
  ];
}
