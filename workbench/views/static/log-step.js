// One step of a run: its answer, its break, its findings, and the parts of its prompt.

import { button, card, definitions, swatch, table } from "./components.js";
import { fill, h, isPresent } from "./dom.js";
import { findingsView } from "./findings.js";
import { dateAndTime } from "./history.js";
import { formatNumber, joinWithDots, plural, showInvisibles } from "./text.js";

/** The colour class of each kind of part, from the bottom of a column up. */
export const PART_COLOURS = {
  template: "own",
  system: "system",
  tools: "schema",
  user: "user",
  assistant: "assistant",
  results: "tool",
};
const FIRST_SHOWN_PARTS = 30;
const HISTORY_SOURCE = "The history";

/** A step's prompt, and what of it is reusable, in the log's unit. */
export function stepSizes(log, step) {
  if (log.unit === "tokens") return { prompt: step.prompt_tokens, reusable: step.reusable_tokens };
  return { prompt: step.prompt_chars, reusable: step.reusable_chars };
}

/** What a break, or all with one cause, had computed again. */
export function lostSize(log, { lost_tokens: tokens, lost_chars: chars }) {
  return log.unit === "tokens" ? tokens : chars;
}

/** An amount to the cent, or if it is small, to three digits. */
export function formatMoney(amount) {
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  const isSmall = amount !== 0 && Math.abs(amount) < 1;
  return amount.toLocaleString("en", isSmall ? { maximumSignificantDigits: 3 } : digits);
}

/** A field before and after a break, marked where the two differ. */
export function breakValues({ before, after }) {
  const [earlier, later] = [before, after].map((text) => Array.from(showInvisibles(text)));
  let shared = 0;
  while (shared < earlier.length && earlier[shared] === later[shared]) shared++;

  const most = Math.min(earlier.length, later.length) - shared;
  let ending = 0;
  while (ending < most && earlier.at(-1 - ending) === later.at(-1 - ending)) ending++;

  function line(sign, chars, colour) {
    const part = (from, to) => chars.slice(from, to).join("");
    const end = chars.length - ending;
    const marked = h("span.piece", { class: colour }, chars.length ? part(shared, end) : "nothing");
    return h(".break-value", h("span.note", sign), part(0, shared), marked, part(end));
  }

  return [line("− ", earlier, "removed"), line("+ ", later, "added")];
}

function partsOfStep(log, step) {
  return step.part_runs.flatMap(([start, end]) => log.parts.slice(start, end));
}

function partSize(part) {
  return part.tokens ?? part.chars;
}

function partNote(log, part) {
  if (part.kind !== "tools") return part.note;
  const calls = log.tools.find((tool) => tool.name === part.label)?.calls;
  return calls ? plural(calls, "call") : "never called";
}

function partsTable(log, parts) {
  const largest = parts.reduce((most, part) => Math.max(most, partSize(part)), 1);
  const rows = parts.map((part) => {
    const colour = PART_COLOURS[part.kind];
    const style = `width:${(100 * partSize(part)) / largest}%`;
    const note = partNote(log, part);
    const isWaste = part.note || note === "never called";
    return [
      partSize(part),
      h(".part-bar", h("span.bar", { class: colour, style })),
      [swatch(colour, part.kind), " ", part.path && h("code", part.path)],
      h(
        ".clipped",
        { title: part.label },
        note && [h("span", { class: isWaste ? "waste" : "note" }, note), " "],
        part.label,
      ),
    ];
  });
  return table([log.unit, "", "Part", "What"], rows);
}

function breakdown(log, step) {
  const parts = partsOfStep(log, step);
  if (!parts.length) return null;
  const bySize = parts.toSorted((one, other) => partSize(other) - partSize(one));
  const body = h(".log-parts");

  function showLargest() {
    const label = `Show all ${plural(parts.length, "part")} in order`;
    const showAll = () => fill(body, partsTable(log, parts), button("Largest first", showLargest));
    fill(body, partsTable(log, bySize.slice(0, FIRST_SHOWN_PARTS)), button(label, showAll));
  }

  showLargest();
  return body;
}

function stepTimes(step) {
  return joinWithDots(
    isPresent(step.started_at) && dateAndTime(step.started_at),
    isPresent(step.first_token_ms) && `first token after ${formatNumber(step.first_token_ms)} ms`,
    isPresent(step.duration_ms) && `${formatNumber(step.duration_ms)} ms in all`,
  );
}

/** The card of one step. */
export function logStepCard(log, step, { selection, act }) {
  const calls = step.calls.length > 0 && `calls ${step.calls.join(", ")}`;
  const entries = [
    ["Follows", isPresent(step.previous) && `step ${step.previous}`],
    ["Time", stepTimes(step)],
    ["Answer", joinWithDots(step.output, calls, step.finish_reason)],
    ["Break", step.prefix_break && [h("code", step.break_path), breakValues(step.prefix_break)]],
  ];
  const entry = log.source === HISTORY_SOURCE && step.place.match(/^trace-[^,]+/)?.[0];
  return card(
    `Step ${step.index}`,
    joinWithDots(step.place, step.model, step.protocol),
    h("dl.step-facts", definitions(entries.filter(([, value]) => value))),
    act &&
      entry &&
      h(
        "div",
        button("Open its trace", () => act("open", entry)),
      ),
    findingsView(step.findings, selection, { quiet: true }),
    breakdown(log, step),
  );
}
