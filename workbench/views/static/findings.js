// The list of findings, one a line. A click on one unfolds it, and selects its place.

import { button } from "./components.js";
import { fill, h, isPresent } from "./dom.js";
import { joinWithDots, plural } from "./text.js";
import { transferButtons } from "./transfer.js";

const SEVERITY_MARKS = { error: "✕", warning: "!", info: "i" };
const FIRST_SHOWN_FINDINGS = 30;
const FINDINGS_IN_VIEW = 3; // As the stylesheet has it.
// The other stages' findings are all shown in the panel "prompt".
const PANELS_BY_STAGE = {
  media: "media",
  generation: "generation",
  parser: "parser",
  response: "parser",
};

/** A label in the colour of a severity, with the severity's mark. */
export function badge(severity, text) {
  const attributes = { class: severity, title: severity };
  return h("span.badge", attributes, `${SEVERITY_MARKS[severity]} ${text}`);
}

/** The line that says that a check was clean. */
export function noFindings() {
  return h(".clean", "✓ No findings");
}

/** Who is at fault for a finding or an audit's cause, in words. Null if that is not known. */
export function describeBlame({ blame }) {
  return blame ? `at fault: ${blame}` : null;
}

/** The note after a finding's message: its place, and who is at fault. */
function findingNote(finding) {
  const { line, path, token } = finding;
  return joinWithDots(
    isPresent(line) && `line ${line}`,
    path,
    isPresent(token) && `token ${token}`,
    describeBlame(finding),
  );
}

/** The most exact key that a finding about the prompt has. */
function mostExactKey({ token, offset, path }) {
  if (isPresent(token)) return "token";
  if (isPresent(offset)) return "offset";
  return path ? "path" : "line";
}

function selectFinding(finding, selection) {
  const { line, path, offset, token, stage } = finding;
  if (finding.request) {
    // Lint's other places are in a request of its own, which is not the one on screen.
    selection.choose("line", { line });
  } else if (PANELS_BY_STAGE[stage] === "parser") {
    selection.choose("output_offset", { output_offset: offset ?? 0 });
  } else if (stage === "generation") {
    selection.choose("generated", { generated: token ?? 0 });
  } else {
    selection.choose(mostExactKey(finding), { line, path, offset, token });
  }
}

/**
 * A function that gives the Fix button for a code, or nothing if no mend has that code.
 *
 * Only a host that can mend the template names the `fixable` codes.
 */
export function fixButtons(fixable, act) {
  return (code) => {
    if (!act || !fixable?.includes(code)) return null;
    return button("Fix", () => act("fix", code), { class: "fix", "aria-label": `Fix ${code}` });
  };
}

/** Whether an edit of the template could help. A refusal and most `info` are meant so. */
function isTemplatesFault({ code, severity, stage, blame }) {
  const isMeant = code === "template-limit" || (code === "dropped-field" && severity === "info");
  const isOthers = isPresent(blame) && blame !== "template";
  return !isMeant && !isOthers && (stage === "template" || stage === "tokens");
}

function findingRow(finding, selection, fixButton) {
  const summary = h(
    "button.finding",
    { type: "button", "aria-expanded": "false", title: finding.message, onclick: goToPlace },
    badge(finding.severity, finding.code),
    h("span.claim", finding.message),
    " ",
    h("span.note", findingNote(finding)),
  );

  function goToPlace() {
    const list = summary.closest(".wb-findings");
    for (const other of list.querySelectorAll(".wb-finding"))
      other.ariaExpanded = other === summary;
    selectFinding(finding, selection);
    const panelName = PANELS_BY_STAGE[finding.stage] ?? "prompt";
    const target = summary.closest(".wb-root").querySelector(`[data-panel=${panelName}]`);
    summary.scrollIntoView({ block: "nearest" });
    target?.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }

  const fix = isTemplatesFault(finding) && fixButton?.(finding.code);
  const attributes = { class: fix && "fixable" };
  if (!finding.request) return h("li", attributes, summary, fix);
  const request = h("pre", JSON.stringify(finding.request, null, 2));
  const details = h("details", h("summary", "A request that shows it"), request);
  return h("li", attributes, summary, details, fix);
}

function findingText(finding) {
  const note = findingNote(finding);
  const place = note && ` (${note})`;
  return `${finding.severity} ${finding.code}${place}: ${finding.message}\n`;
}

/** The list of findings. If there are none, it says so, or is null when `quiet`. */
export function findingsView(findings, selection, { quiet = false, fixButton } = {}) {
  if (!findings.length) return quiet ? null : noFindings();
  const rowOf = (finding) => findingRow(finding, selection, fixButton);
  const firstRows = findings.slice(0, FIRST_SHOWN_FINDINGS).map(rowOf);
  const list = h("ul.findings", { "aria-label": "Findings" }, firstRows);
  const hiddenCount = findings.length - FIRST_SHOWN_FINDINGS;
  if (hiddenCount > 0) {
    const showAll = () => fill(list, findings.map(rowOf));
    list.append(h("li", button(`Show ${plural(hiddenCount, "more finding")}`, showAll)));
  }
  const transfer = transferButtons("this list", {
    name: () => "findings.txt",
    text: () => findings.map(findingText).join(""),
  });
  const count = findings.length > FINDINGS_IN_VIEW && h("span.note", `${findings.length} in all`);
  return h(".findings-box", list, h(".findings-side", h("span.actions", transfer), count));
}
