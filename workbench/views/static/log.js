// An agent's run: what broke its cache, a chart and a table of its steps, and one step in full.

import { card, fact, table } from "./components.js";
import { fill, h, isPresent } from "./dom.js";
import { badge, findingsView } from "./findings.js";
import { sum } from "./lists.js";
import { logChart } from "./log-chart.js";
import { breakValues, formatMoney, logStepCard, lostSize, stepSizes } from "./log-step.js";
import { formatNumber, plural, shorten } from "./text.js";

const CACHE_CODES = ["prefix-break", "cache-miss", "uncached-history"];
const MOST_CAUSES = 20;
const MOST_LISTED_STEPS = 8;
const TABLE_STEPS = 500;

function logFacts(log) {
  const steps = log.steps.filter((step) => !step.is_failed);
  const prompt = sum(steps.map((step) => stepSizes(log, step).prompt ?? 0));
  const share = (size) => `${formatNumber(size)} · ${Math.round((100 * size) / (prompt || 1))}%`;
  const told = steps.map((step) => step.cached_tokens).filter(isPresent);
  return h(
    ".facts",
    fact("Log", log.source.split(/[\\/]/).at(-1)),
    fact("Counted with", log.model ?? "no tokenizer: text compared"),
    fact("Steps", formatNumber(log.steps.length)),
    fact(`Prompt ${log.unit}`, formatNumber(prompt)),
    fact("Reusable", share(sum(steps.map((step) => stepSizes(log, step).reusable ?? 0)))),
    told.length > 0 && fact("Server reused", share(sum(told))),
    fact("Lost to breaks", share(sum(log.breaks.map((cause) => lostSize(log, cause))))),
    isPresent(log.cost) && fact("Cost", formatMoney(log.cost)),
  );
}

function stepLinks(steps, open) {
  const links = steps.slice(0, MOST_LISTED_STEPS).map((index) => {
    const attributes = { type: "button", "aria-label": `Open step ${index}` };
    return h("button.button.small", { ...attributes, onclick: () => open(index) }, String(index));
  });
  const rest = steps.length - links.length;
  return h("span.step-links", links, rest > 0 && h("span.note", `+${formatNumber(rest)}`));
}

function breaksCard(log, open) {
  if (!log.breaks.length) {
    const canBreak = log.conversations.some(({ steps }) => steps.length > 1);
    const isMissed = log.findings.some(
      ({ code, severity }) => CACHE_CODES.includes(code) && severity !== "info",
    );
    return canBreak && !isMissed && h(".clean", "✓ The prefix holds from each step to the next");
  }
  const headings = ["Field", "At fault", "Before and after", `Lost ${log.unit}`, "Steps"];
  const rows = log.breaks.slice(0, MOST_CAUSES).map((cause) => {
    const { path, kind, blame, line } = cause.first;
    const what = blame === "template" ? `line ${line}` : kind;
    const price = isPresent(cause.cost) && h("div.note", formatMoney(cause.cost));
    return [
      h("code", path),
      [blame ?? "unknown", h("div.note", what)],
      breakValues(cause.first),
      [h("b", formatNumber(lostSize(log, cause))), price],
      stepLinks(cause.steps, open),
    ];
  });
  return card("Cache breaks", "the costliest first", h(".breaks", table(headings, rows)));
}

function findingCounts(findings) {
  return ["error", "warning", "info"].map((severity) => {
    const found = findings.filter((finding) => finding.severity === severity);
    const title = found.map(({ code }) => code).join(", ");
    return found.length > 0 && h("span", { title }, badge(severity, found.length));
  });
}

function stepCells(log, step) {
  const { prompt, reusable } = stepSizes(log, step);
  const marks = [step.is_retry && "retry", step.is_failed && "failed"].filter(Boolean).join(", ");
  const others = step.findings.filter(({ code }) => code !== "prefix-break");
  return {
    Step: [
      h("button.button.small", { type: "button" }, String(step.index)),
      marks && h("span.note", ` ${marks}`),
    ],
    Conversation: log.conversations.length > 1 ? step.conversation : null,
    Prompt: prompt,
    Reusable: reusable,
    Cached: step.cached_tokens,
    Output: step.output_tokens,
    ms: step.duration_ms,
    Cost: isPresent(step.cost) ? formatMoney(step.cost) : null,
    Calls: shorten(step.calls.join(", "), 24) || null,
    Break: step.prefix_break && h("span.waste", { title: step.break_path }, step.prefix_break.kind),
    Findings: others.length ? findingCounts(others) : null,
  };
}

/** The table of the steps around the chosen one, without the columns that none has a value for. */
function stepTable(log, steps, chosen, open) {
  const position = steps.findIndex((step) => step.index === chosen);
  const start = Math.max(0, Math.min(position - TABLE_STEPS / 2, steps.length - TABLE_STEPS));
  const shown = steps.slice(start, start + TABLE_STEPS);
  const cells = shown.map((step) => stepCells(log, step));
  const names = Object.keys(cells[0]).filter((name) => cells.some((row) => isPresent(row[name])));
  const rows = cells.map((row) => names.map((name) => row[name]));
  const list = h(".clickable.log-steps", table(names, rows));
  for (const [number, row] of list.querySelectorAll("tbody tr").entries()) {
    row.dataset.step = shown[number].index;
    row.addEventListener("click", () => open(shown[number].index));
  }
  if (shown.length < steps.length) {
    const range = `${formatNumber(shown.length)} of ${plural(steps.length, "step")}`;
    list.append(h("p.note", `${range}. Click the chart to go to others.`));
  }
  return list;
}

function conversationChooser(log, onChoose) {
  if (log.conversations.length < 2) return null;
  const options = log.conversations.map(({ title, steps }, number) =>
    h("option", { value: number }, `${number}: ${title} (${plural(steps.length, "step")})`),
  );
  const all = h("option", { value: "" }, `All ${plural(options.length, "conversation")}`);
  const onchange = ({ target }) => onChoose(target.value === "" ? null : Number(target.value));
  return h("select", { "aria-label": "Conversation", onchange }, all, options);
}

/** The step that is open at first: the costliest break's, or else that with the longest prompt. */
function firstOpenStep(log, steps) {
  const indexes = new Set(steps.map((step) => step.index));
  const broken = log.breaks.flatMap((cause) => cause.steps).find((index) => indexes.has(index));
  const longer = (one, other) =>
    (other.prompt_chars ?? 0) > (one.prompt_chars ?? 0) ? other : one;
  return broken ?? steps.reduce(longer).index;
}

/** The cards of a log. */
export function logView(log, context) {
  const chart = h(".stack");
  const list = h(".stack");
  const details = h(".stack");
  const chooser = conversationChooser(log, showConversation);
  let steps = log.steps;

  function open(index) {
    if (!steps.includes(log.steps[index])) {
      chooser.value = "";
      showConversation(null);
    }
    const rowOfStep = `tr[data-step="${index}"]`;
    if (!list.querySelector(rowOfStep)) fill(list, stepTable(log, steps, index, open));
    for (const mark of [chart, list].flatMap((part) => [...part.querySelectorAll("[data-step]")])) {
      mark.classList.toggle("wb-chosen", mark.dataset.step === String(index));
    }
    fill(details, logStepCard(log, log.steps[index], context));
  }

  function showConversation(number) {
    steps = log.steps.filter((step) => number === null || step.conversation === number);
    fill(chart, logChart(log, steps, open));
    fill(list);
    open(firstOpenStep(log, steps));
  }

  showConversation(null);
  const hint = `the ${log.unit} of each step's prompt; click one to open it`;
  return [
    logFacts(log),
    card("Where the context goes", hint, chooser, chart),
    breaksCard(log, open),
    findingsView(log.findings, context.selection),
    h(".log-panes", card("Steps", "cached is what the server says that it reused", list), details),
  ];
}
