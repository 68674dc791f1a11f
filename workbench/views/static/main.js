// Mounts a view. The host is anywidget's model, or anything with its get, set, on, save_changes and send.

import { button, card, fill, h } from "./dom.js";
import { templateEditor } from "./editor.js";
import { findingsView } from "./findings.js";
import { readJson } from "./json.js";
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
  Prompt: (prompt, selection, _, map) =>
    panel("prompt", h(".grid", templateView(prompt, selection, map), promptView(prompt, selection, map))),
  Tokens: (tokens, selection) => [
    panel("prompt", tokensView(tokens, selection, sourceMap(null, tokens), 22)),
    countsView(tokens),
  ],
  Editing({ prompt, tokens, request }, selection, _, map) {
    return [
      prompt && panel("prompt", promptView(prompt, selection, map)),
      tokens && tokensView(tokens, selection, map, 8),
      card("Request", null, jsonPane("Request", readJson(request), selection, map)),
    ];
  },
  Parse: (parse, selection) => panel("parser", parserView(parse, selection)),
  Generation: (data, selection) => [
    timelineView(data.tokens, selection, data.device),
    waterfallView(data.waterfall_ms),
  ],
  Live: ({ state, message }) => card("Streaming", `parser state: ${state}`, messageView(message)),
  Lint: ({ capabilities }) => capabilities && capabilitiesView(capabilities),
  Report: () => null,
  Stale: (text) => h(".notice.stale", { role: "status" }, text),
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
const SAYS_WHEN_CLEAN = new Set(["Lint", "Report", "Parse", "Editing"]);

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
    const isDark = isHosted
      ? classList.contains("dark") || classList.contains("vscode-dark") || dataset.jpThemeLight === "false"
      : system.matches;
    root.classList.toggle("wb-dark", isDark);
  }
  new MutationObserver(apply).observe(page.body, { attributes: true });
  system.addEventListener("change", apply);
  apply();
  return root;
}

function framed(title, content, act) {
  const close = button("Close", () => act("close"), { "aria-label": `Close ${title}` });
  return h("section.framed.stack", h("header.controls", h("h3", title), h("span.grow"), close), content);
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
    const { kind, data, notice, title, starts, source, revision } = JSON.parse(model.get("payload") || "{}");
    selection.clear();
    const isEditing = kind === "Editing";
    const map = isEditing
      ? sourceMap(data.prompt, data.tokens)
      : kind === "Prompt"
        ? sourceMap(data, starts && { starts })
        : null;
    if (isEditing) {
      editor ??= templateEditor(act);
      if (!aside.firstChild) fill(aside, editor.node);
      editor.update(source, revision, data.prompt, selection, map);
    }
    aside.hidden = !isEditing;
    root.classList.toggle("wb-grid", isEditing);
    const hasFindings = data?.findings && !OWN_FINDINGS.has(kind);
    const content = [
      notice ? h(".notice", notice) : null,
      hasFindings ? findingsView(data.findings, selection, { quiet: !SAYS_WHEN_CLEAN.has(kind) }) : null,
      kind ? (VIEWS[kind] ?? ((value) => jsonPane(kind, value)))(data, selection, act, map) : null,
    ];
    fill(main, title ? framed(title, content, act) : content);
    if (title) requestAnimationFrame(() => main.querySelector("header")?.scrollIntoView({ block: "nearest" }));
  }

  model.on("change:payload", draw);
  model.on(
    "change:selection",
    () =>
      JSON.stringify(model.get("selection")) !== JSON.stringify(selection.value) &&
      selection.receive(model.get("selection")),
  );
  root.addEventListener("wb-select", (event) => {
    selection.receive(event.detail);
    (root.querySelector(".wb-editor, [data-panel]") ?? root).scrollIntoView({ block: "nearest", behavior: "smooth" });
  });
  fill(el, root);
  draw();
}

// For hosts that have only a payload to offer. `leads` finds the root of a view that follows this one's findings.
function mount(el, payload, { send, leads } = {}) {
  const values = { payload, selection: {} };
  const listeners = {};
  const model = {
    get: (name) => values[name],
    set: (_, detail) => leads && leads()?.dispatchEvent(new CustomEvent("wb-select", { detail })),
    save_changes() {},
    on: (event, listener) => (listeners[event] = listener),
    send,
  };
  render({ el, model });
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
