import { button, fill, h, plural } from "./dom.js";

const MARKS = { error: "✕", warning: "!", info: "i" };
const FIRST_SHOWN = 30;

function place(finding) {
  const parts = [
    ["line ", finding.line],
    ["", finding.path],
    ["token ", finding.token],
  ];
  return parts
    .filter(([, value]) => value !== null && value !== undefined)
    .map((part) => part.join(""))
    .join(" · ");
}

export const badge = (severity, text) =>
  h("span.badge", { class: severity, title: severity }, `${MARKS[severity]} ${text}`);

function goTo(finding, selection, from) {
  const { line, path, offset, token, stage } = finding;
  const isOutput = stage === "parser" || stage === "response";
  // Lint's other places are in a request of its own.
  if (finding.request) selection.choose("line", { line });
  else if (isOutput) selection.choose("output_offset", { output_offset: offset ?? 0 });
  else if (stage === "generation") selection.choose("generated", { generated: token ?? 0 });
  else
    selection.choose(token !== null ? "token" : offset !== null ? "offset" : path ? "path" : "line", {
      line,
      path,
      offset,
      token,
    });
  const panel = isOutput ? "parser" : stage === "generation" || stage === "media" ? stage : "prompt";
  from
    .closest(".wb-root")
    .querySelector(`[data-panel=${panel}]`)
    ?.scrollIntoView({ block: "nearest", behavior: "smooth" });
}

export function findingsView(findings, selection, { quiet = false } = {}) {
  if (!findings.length) return quiet ? null : h(".clean", "✓ No findings");
  const row = (finding) =>
    h(
      "li",
      h(
        "button.finding",
        { type: "button", onclick: (event) => goTo(finding, selection, event.target) },
        badge(finding.severity, finding.code),
        h("span", finding.message, " ", h("span.note", place(finding))),
      ),
      finding.request &&
        h("details", h("summary", "A request that shows it"), h("pre", JSON.stringify(finding.request, null, 2))),
    );
  const list = h("ul.findings", { "aria-label": "Findings" }, findings.slice(0, FIRST_SHOWN).map(row));
  const rest = findings.length - FIRST_SHOWN;
  if (rest > 0)
    list.append(
      h(
        "li",
        button(`Show ${plural(rest, "more finding")}`, () => fill(list, findings.map(row))),
      ),
    );
  return list;
}
