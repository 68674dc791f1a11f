// Mounts a view. The host is anywidget's model, or anything with its get, set, on, save_changes and send.

import { card, fill, h } from "./dom.js";
import { templateEditor } from "./editor.js";
import { findingsView } from "./findings.js";
import { checkView, comparisonView, messageView, parserView } from "./parser.js";
import { jsonPane, promptView, sourceMap, templateView } from "./prompt.js";
import { auditView, capabilitiesView, historyView, mediaView } from "./reports.js";
import { requestEditor } from "./request.js";
import { selectionStore } from "./selection.js";
import { profileComparisonView, profileView, sweepView, timelineView, waterfallView } from "./timings.js";
import { countsView, diffView, prefixView, tokensView } from "./tokens.js";
import { panel, traceView } from "./trace.js";

const VIEWS = {
  Trace: traceView,
  Prompt(prompt, selection) {
    const map = sourceMap(prompt);
    return panel("prompt", h(".grid", templateView(prompt, selection, map), promptView(prompt, selection, map)));
  },
  Tokens: (tokens, selection) => [panel("prompt", tokensView(tokens, selection, sourceMap(null, tokens), 22)), countsView(tokens)],
  Editing({ prompt, tokens, request }, selection, _, map) {
    return [prompt && panel("prompt", promptView(prompt, selection, map)), tokens && tokensView(tokens, selection, map, 8), card("Request", null, jsonPane("Request", request, selection, map))];
  },
  Parse: (parse, selection) => panel("parser", parserView(parse, selection)),
  Generation: (data, selection) => [timelineView(data.tokens, selection, data.device), waterfallView(data.waterfall_ms)],
  Live: ({ state, message }) => card("Streaming", `parser state: ${state}`, messageView(message)),
  Lint: ({ capabilities }) => capabilities && capabilitiesView(capabilities),
  Problem: () => null,
  Capabilities: capabilitiesView,
  Media: mediaView,
  Diff: diffView,
  PrefixComparison: prefixView,
  ReplayCheck: checkView,
  ParserComparison: comparisonView,
  Profile: profileView,
  Sweep: sweepView,
  ProfileComparison: profileComparisonView,
  Audit: (audit, _, act) => auditView(audit, act),
  History: (history, _, act) => historyView(history, act),
};
const OWN_FINDINGS = new Set(["Trace", "Audit"]);

// Follows Gradio's, JupyterLab's and VS Code's themes, also from inside a notebook's frame, and else the system's.
function followTheme(root) {
  let page = document;
  try {
    page = window.frameElement?.ownerDocument ?? document;
  } catch {}
  const system = matchMedia("(prefers-color-scheme: dark)");
  function apply() {
    const { classList, dataset } = page.body;
    const isHosted = dataset.jpThemeLight || dataset.vscodeThemeKind || page.querySelector(".gradio-container");
    const isDark = isHosted ? classList.contains("dark") || classList.contains("vscode-dark") || dataset.jpThemeLight === "false" : system.matches;
    root.classList.toggle("wb-dark", isDark);
  }
  new MutationObserver(apply).observe(page.body, { attributes: true });
  system.addEventListener("change", apply);
  apply();
  return root;
}

function render({ model, el }) {
  const [aside, main] = [h("div", { hidden: true }), h(".stack")];
  const root = followTheme(h(".root", aside, main));
  const act = model.send && ((action, value) => model.send({ action, value }));
  const selection = selectionStore(model.get("selection"), (value) => {
    model.set("selection", value);
    model.save_changes();
  });
  let editor = null;

  function draw() {
    const { kind, data, notice, source, revision } = JSON.parse(model.get("payload") || "{}");
    selection.clear();
    const map = kind === "Editing" ? sourceMap(data.prompt, data.tokens) : null;
    if (map) {
      editor ??= templateEditor(act);
      if (!aside.firstChild) fill(aside, editor.node);
      editor.update(source, revision, data.prompt, selection, map);
    }
    aside.hidden = !map;
    root.classList.toggle("wb-grid", Boolean(map));
    const findings = data?.findings && !OWN_FINDINGS.has(kind) && findingsView(data.findings, selection, { quiet: !["Lint", "Parse", "Editing"].includes(kind) });
    const body = !kind ? null : (VIEWS[kind] ?? ((value) => jsonPane(kind, value)))(data, selection, act, map);
    fill(main, notice ? h(".notice", notice) : null, findings || null, body ?? null);
  }

  model.on("change:payload", draw);
  model.on("change:selection", () => JSON.stringify(model.get("selection")) !== JSON.stringify(selection.value) && selection.receive(model.get("selection")));
  fill(el, root);
  draw();
}

// For hosts that have only a payload to offer.
function mount(el, payload, send) {
  const values = { payload, selection: {} };
  const listeners = {};
  render({ el, model: { get: (name) => values[name], set() {}, save_changes() {}, on: (event, listener) => (listeners[event] = listener), send } });
  return (next) => {
    if (next === values.payload) return;
    Object.assign(values, { payload: next, selection: {} });
    listeners["change:selection"]();
    listeners["change:payload"]();
  };
}

function mountRequestEditor(el, host) {
  const root = followTheme(h(".root.stack.request"));
  fill(el, root);
  return requestEditor(root, host);
}

export { mount, mountRequestEditor };
export default { render };
