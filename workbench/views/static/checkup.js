// The doctor's report: what to change, and each probe with its reason and its curl command.

import { card, fact } from "./components.js";
import { h } from "./dom.js";
import { formatNumber } from "./text.js";
import { transferButtons } from "./transfer.js";

const PROBE_MARKS = { passed: "✓", failed: "✕", skipped: "–" };

function checkupFacts({ url, engine, version, model, reference, tokens }) {
  return h(
    ".facts",
    fact("Server", url),
    fact("Engine", [engine ?? "unknown", version].filter(Boolean).join(" ")),
    fact("Serves", model),
    fact("Reference", reference ?? "none"),
    fact("Tokens spent", formatNumber(tokens)),
  );
}

function probeEvidence({ name, curl, raw_output: rawOutput }) {
  if (!curl) return h("p.note", "This probe sent no request.");
  const transfer = transferButtons(`the command of ${name}`, {
    name: () => `${name}.sh`,
    text: () => `${curl}\n`,
  });
  return [
    rawOutput && [h("h4", "What the model wrote"), h("pre", rawOutput)],
    h(".controls", h("h4", "To reproduce it"), h("span.actions", transfer)),
    h("pre", curl),
  ];
}

function probeRow(check) {
  const { name, status, reason } = check;
  const summary = h(
    "summary",
    h("span.badge", { class: status }, `${PROBE_MARKS[status]} ${status}`),
    h("code", name),
    h("span", reason),
  );
  return h("details.probe", summary, h(".stack", probeEvidence(check)));
}

function probesCard(checks) {
  const withStatus = (status) => checks.filter((check) => check.status === status);
  const counts = Object.keys(PROBE_MARKS).map((status) => `${withStatus(status).length} ${status}`);
  const rows = ["failed", "skipped", "passed"].flatMap(withStatus).map(probeRow);
  return card("Probes", `${counts.join(", ")}; open one for its curl command`, h("div", rows));
}

function changesCard(changes) {
  if (!changes.length) return null;
  const paragraphs = changes.map((change) => h("p", change));
  return card("What to change", null, paragraphs);
}

/** The cards of a checkup. The probes that failed come first. */
export function checkupView(checkup) {
  return [
    checkupFacts(checkup),
    !checkup.complete && h(".notice", "Stopped early: the remaining probes did not run."),
    changesCard(checkup.changes),
    probesCard(checkup.checks),
  ];
}
