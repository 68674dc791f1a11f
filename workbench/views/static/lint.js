// A template's report: what becomes of each shape of request, and how other engines render it.

import { capabilitiesView } from "./capabilities.js";
import { card, table } from "./components.js";
import { h } from "./dom.js";
import { badge } from "./findings.js";
import { joinWithDots } from "./text.js";

const UNTROUBLED_FATES = new Set(["works", "converted", "same"]);
const MILD_FATES = new Set(["unknown", "refused", "not checked"]);

function fateCell(fate) {
  if (!fate) return h("span.note", "not tried");
  if (UNTROUBLED_FATES.has(fate)) return `✓ ${fate}`;
  return badge(MILD_FATES.has(fate) ? "info" : "warning", fate);
}

/** A link-like button that selects a line of the template, in a host that shows it. */
function lineLink(label, line, selection) {
  const onclick = () => selection.choose("line", { line });
  return h("button.line-link", { type: "button", onclick }, label);
}

function shapeRow(row, selection, fixButton) {
  const { shape, transformers, vllm, llama_cpp: llamaCpp, code, line } = row;
  // A refusal can be mended only where a plainer form says the same.
  const isLimit = code === "template-limit" && vllm !== "converted";
  return [
    shape,
    ...[transformers, vllm, llamaCpp].map(fateCell),
    code && lineLink(joinWithDots(code, line && `line ${line}`), line, selection),
    !isLimit && fixButton(code),
  ];
}

function shapesCard(shapes, selection, fixButton) {
  const rows = shapes.map((row) => shapeRow(row, selection, fixButton));
  const headings = ["Shape of request", "transformers", "vLLM", "llama.cpp", "Finding", ""];
  return card("Capabilities", "servers convert some shapes first", table(headings, rows));
}

function enginesCard(engines, selection) {
  const rows = engines.map(({ engine, status, line, note }) => [
    engine,
    fateCell(status),
    line && lineLink(`line ${line}`, line, selection),
    note,
  ]);
  const headings = ["Engine", "Result", "Where", "Note"];
  return card("Other engines", "their prompts beside transformers'", table(headings, rows));
}

/** The cards of a lint. One that an earlier release stored has no tables. */
export function lintView({ capabilities, shapes = [], engines = [] }, selection, fixButton) {
  return [
    shapes.length > 0 && shapesCard(shapes, selection, fixButton),
    engines.length > 0 && enginesCard(engines, selection),
    capabilities && capabilitiesView(capabilities),
  ];
}
