// The audit of a dataset: its totals, the causes of its findings, and its histograms.

import { histogram } from "./charts.js";
import { button, card, fact, table } from "./components.js";
import { h } from "./dom.js";
import { badge, describeBlame, noFindings } from "./findings.js";
import { formatNumber, plural } from "./text.js";

const MOST_ROW_NUMBERS = 6;
const MOST_EXAMPLES = 3;

function isTruncated(audit) {
  return audit.kept_tokens < audit.tokens;
}

function trainedShare({ trained_tokens: trained, kept_tokens: kept }) {
  if (!kept) return null;
  return `${formatNumber(trained)} (${formatNumber((100 * trained) / kept)}%)`;
}

function rateFact([code, rate]) {
  return fact(code, `${formatNumber(100 * rate)}% of outputs`);
}

function auditFacts(audit) {
  const fileName = audit.source.split(/[\\/]/).at(-1);
  return h(
    ".facts",
    fact("Dataset", fileName),
    fact("Model", audit.model),
    fact("Files", audit.files && formatNumber(audit.files.length)),
    fact("Rows", formatNumber(audit.rows)),
    fact("Clean", formatNumber(audit.clean_rows)),
    fact("Raw outputs", audit.kinds.output && formatNumber(audit.kinds.output)),
    fact("Tokens", formatNumber(audit.tokens)),
    isTruncated(audit) && fact("After truncation", formatNumber(audit.kept_tokens)),
    fact("Trained", trainedShare(audit)),
    Object.entries(audit.rates).map(rateFact),
    audit.sorted && fact("Kept", plural(audit.sorted.kept_rows, "row")),
    audit.sorted && fact("Dropped", plural(audit.sorted.dropped_rows, "row")),
  );
}

function stoppedNotice({ sorted }) {
  let text = "Stopped early: this covers only the rows read so far.";
  if (sorted) text += ` Every row after line ${sorted.last_line} is neither kept nor dropped.`;
  return h(".notice", text);
}

function readingCard({ notes }) {
  if (!notes) return null;
  const lines = notes.map((note) => h("div", note));
  return card("How the rows were read", null, lines);
}

/** A row's number: a button that opens the row, if the host can do that. */
function rowNumber(line, act) {
  if (!act) return h("code", `${line} `);
  return button(String(line), () => act("open", line), { "aria-label": `Open row ${line}` });
}

/** A row's number, with the user's own id for it and its place among several files. */
function rowName(cause, index) {
  const names = [cause.ids?.[index], cause.places?.[index]].filter((name) => name || name === 0);
  const number = `row ${cause.lines[index]}`;
  return names.length ? `${number} (${names.join(", ")})` : number;
}

function exampleParagraph(cause, [line, message]) {
  if (!cause.lines.length) return h("p", message); // A trainer has dropped its rows.
  return h("p", h("span.note", `${rowName(cause, cause.lines.indexOf(Number(line)))} `), message);
}

function causeRow(cause, act) {
  const rowNumbers = cause.lines.slice(0, MOST_ROW_NUMBERS).map((line) => rowNumber(line, act));
  const examples = Object.entries(cause.examples).slice(0, MOST_EXAMPLES);
  const blame = describeBlame(cause);
  const ids = cause.ids?.slice(0, MOST_ROW_NUMBERS).filter((id) => id !== null) ?? [];
  return [
    [badge(cause.severity, cause.code), blame && h("div.note", blame)],
    cause.count,
    [h("span.lines", rowNumbers), ids.length > 0 && h("div.note", `ids: ${ids.join(", ")}`)],
    examples.map((example) => exampleParagraph(cause, example)),
  ];
}

function repairsCard({ repairs }, act) {
  if (!repairs) return null;
  const rows = repairs.map((repair) => causeRow(repair, act));
  const hint = "made before the rows were checked and kept; the input is unchanged";
  return card("Repairs", hint, table(["Repair", "Rows", "First rows", "Examples"], rows));
}

function causesCard(causes, act) {
  if (!causes.length) return noFindings();
  const hint = act ? "click a row's number to open it" : "open a row with .trace(line)";
  const rows = causes.map((cause) => causeRow(cause, act));
  return card("Causes", hint, table(["Cause", "Rows", "First rows", "Examples"], rows));
}

/** The card of a histogram whose bins are `width` wide and start at 0, or null if it is empty. */
function histogramCard(title, { width, counts }, unit, cutAt) {
  if (!counts.length) return null;

  function describeBin(rowCount, index) {
    return `${index * width}–${(index + 1) * width}${unit}: ${plural(rowCount, "row")}`;
  }

  const axisEnd = `${formatNumber(counts.length * width)}${unit}`;
  const axis = h(".axis", h("span", "0"), h("span", axisEnd));
  const chart = histogram(counts, describeBin);
  if (!cutAt) return card(title, null, chart, axis);
  const cutLabel = `max length ${formatNumber(cutAt)}`;
  const share = cutAt / (counts.length * width);
  if (share > 1) return card(title, `every row fits ${cutLabel}`, chart, axis);
  const side = share > 0.5 && "label-before";
  chart.append(h(".cut-line", { style: `left:${100 * share}%`, class: side }, h("span", cutLabel)));
  return card(title, "tokens past the line are cut off, and not trained", chart, axis);
}

function trainedShareCard(audit) {
  const { width, counts } = audit.trained_percent;
  if (!counts.length) return null;
  // Empty bins are added, so that the axis always runs to 100%.
  const allCounts = Array.from({ length: 100 / width }, (_, index) => counts[index] ?? 0);
  let title = "Share of a row that is trained";
  if (isTruncated(audit)) title += ", after truncation";
  return histogramCard(title, { width, counts: allCounts }, "%");
}

/** The cards of an audit. `act(action, value)` asks the host for something; a file has none. */
export function auditView(audit, act) {
  const cutsRows = !audit.packing || audit.packing === "bfd";
  const cutAt = cutsRows && audit.max_length;
  const lengths = histogramCard("Tokens in a row", audit.lengths, " tokens", cutAt);
  return [
    auditFacts(audit),
    !audit.complete && stoppedNotice(audit),
    readingCard(audit),
    causesCard(audit.findings, act),
    repairsCard(audit, act),
    h(".grid", lengths, trainedShareCard(audit)),
  ];
}
