// Which view draws each kind of payload. To add a view, add its kind to `VIEWS`.

import { auditView } from "./audit.js";
import { capabilitiesView } from "./capabilities.js";
import { button, card, panel } from "./components.js";
import { diffView } from "./diff.js";
import { h } from "./dom.js";
import { findingsView } from "./findings.js";
import { historyView } from "./history.js";
import { readJson } from "./json.js";
import { jsonPane } from "./json-pane.js";
import { mediaView } from "./media.js";
import { messageView } from "./message.js";
import { parserView } from "./parser.js";
import { prefixView } from "./prefix.js";
import { profileComparisonView, profileView, sweepView } from "./profile.js";
import { promptView } from "./prompt.js";
import { parserComparisonView, replayCheckView } from "./replay.js";
import { sourceMap } from "./source-map.js";
import { templateView } from "./template.js";
import { timelineView } from "./timeline.js";
import { waterfallView } from "./timings.js";
import { countsView, tokensView } from "./tokens.js";
import { traceView } from "./trace.js";

const TOKEN_ROWS_ALONE = 22;
const TOKEN_ROWS_BESIDE_EDITOR = 8;

function promptPage(prompt, { selection, map }) {
  const cards = [templateView(prompt, selection, map), promptView(prompt, selection, map)];
  return panel("prompt", h(".grid", cards));
}

function tokensPage(tokens, { selection }) {
  const tokensCard = tokensView(tokens, selection, sourceMap(null, tokens), TOKEN_ROWS_ALONE);
  return [panel("prompt", tokensCard), countsView(tokens)];
}

/** What stands beside the template editor. */
function editingPage({ prompt, tokens, request }, { selection, map }) {
  return [
    prompt && panel("prompt", promptView(prompt, selection, map)),
    tokens && tokensView(tokens, selection, map, TOKEN_ROWS_BESIDE_EDITOR),
    card("Request", null, jsonPane("Request", readJson(request), selection, map)),
  ];
}

function generationPage(generation, { selection }) {
  return [
    timelineView(generation.tokens, selection, generation.device),
    waterfallView(generation.waterfall_ms),
  ];
}

// Each gets the payload's `data`, and the context that `drawPayload` describes.
const VIEWS = {
  Audit: (audit, { act }) => auditView(audit, act),
  Capabilities: capabilitiesView,
  Diff: (diff, { selection }) => diffView(diff, selection),
  Editing: editingPage,
  Generation: generationPage,
  History: (history, { act }) => historyView(history, act),
  Lint: ({ capabilities }) => capabilities && capabilitiesView(capabilities),
  Live: ({ state, message }) => card("Streaming", `parser state: ${state}`, messageView(message)),
  Media: (media, { selection }) => mediaView(media, selection),
  Parse: (parse, { selection }) => panel("parser", parserView(parse, selection)),
  ParserComparison: parserComparisonView,
  PrefixComparison: prefixView,
  Profile: (profile, { selection }) => profileView(profile, selection),
  ProfileComparison: profileComparisonView,
  Prompt: promptPage,
  ReplayCheck: replayCheckView,
  Report: () => null, // It has only findings.
  Stale: (text) => h(".notice.stale", { role: "status" }, text),
  Sweep: sweepView,
  Tokens: tokensPage,
  Trace: (trace, { selection, act }) => traceView(trace, selection, act),
};
const KINDS_THAT_LIST_OWN_FINDINGS = new Set(["Trace", "Audit"]);
const KINDS_THAT_SAY_WHEN_CLEAN = new Set(["Lint", "Report", "Parse", "Editing"]);

function drawFindings({ kind, data }, selection) {
  if (!data?.findings || KINDS_THAT_LIST_OWN_FINDINGS.has(kind)) return null;
  return findingsView(data.findings, selection, { quiet: !KINDS_THAT_SAY_WHEN_CLEAN.has(kind) });
}

function drawData({ kind, data }, context) {
  if (!kind) return null;
  const view = VIEWS[kind];
  return view ? view(data, context) : jsonPane(kind, data);
}

function closableFrame(title, content, act) {
  const closeButton = button("Close", () => act("close"), { "aria-label": `Close ${title}` });
  const header = h("header.controls", h("h3", title), h("span.grow"), closeButton);
  return h("section.framed.stack", header, content);
}

/** The source map for a payload's view, or null if the view needs none or makes its own. */
export function payloadSourceMap({ kind, data, starts }) {
  if (kind === "Editing") return sourceMap(data.prompt, data.tokens);
  if (kind === "Prompt") return sourceMap(data, starts && { starts });
  return null;
}

/**
 * The elements for a payload: its notice, its findings and its view. An unknown kind shows as JSON.
 *
 * The context has the `selection`, the payload's source `map`, and `act(action, value)`, which asks
 * the host to do something. `act` is undefined where there is no host to ask.
 */
export function drawPayload(payload, context) {
  const content = [
    payload.notice && h(".notice", payload.notice),
    drawFindings(payload, context.selection),
    drawData(payload, context),
  ];
  if (!payload.title) return content;
  return closableFrame(payload.title, content, context.act);
}
