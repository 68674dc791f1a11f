// Which view draws each kind of payload. To add a view, add its kind to `VIEWS`.

import { auditView } from "./audit.js";
import { capabilitiesView } from "./capabilities.js";
import { checkupView } from "./checkup.js";
import { below, button, card, panel, withActions } from "./components.js";
import { diffView } from "./diff.js";
import { h } from "./dom.js";
import { editingPage } from "./editing.js";
import { findingsView, fixButtons } from "./findings.js";
import { fixView } from "./fix.js";
import { foundFormatView } from "./found-format.js";
import { historyView } from "./history.js";
import { jsonPane } from "./json-pane.js";
import { lintView } from "./lint.js";
import { logView } from "./log.js";
import { mediaView } from "./media.js";
import { messageView } from "./message.js";
import { parserView } from "./parser.js";
import { prefixView } from "./prefix.js";
import { profileComparisonView, profileView } from "./profile.js";
import { promptView } from "./prompt.js";
import { parserComparisonView, replayCheckView } from "./replay.js";
import { runComparisonView } from "./run-comparison.js";
import { rankingView, scoresView } from "./scores.js";
import { servedView } from "./served.js";
import { serverView } from "./server.js";
import { snapshotCheckView } from "./snapshot-check.js";
import { sourceMap } from "./source-map.js";
import { grip } from "./split.js";
import { sweepView } from "./sweep.js";
import { templateView } from "./template.js";
import { timelineView } from "./timeline.js";
import { waterfallView } from "./timings.js";
import { decodedTextCard, idTableCard } from "./token-details.js";
import { countsView, tokenReader, tokensView } from "./tokens.js";
import { traceView } from "./trace.js";
import { fileName, transferButtons } from "./transfer.js";

const TOKEN_ROWS_ALONE = 14;

function promptPage(prompt, { selection, map }) {
  const hasTemplate = Boolean(prompt.template_source); // A server may not tell its own.
  const template = hasTemplate && templateView(prompt, selection, map);
  const cards = [template, promptView(prompt, selection, map)];
  return panel("prompt", h(".grid", cards));
}

function tokensPage(tokens, { selection }) {
  const map = sourceMap(null, tokens);
  const reader = tokenReader(tokens, selection, map);
  const top = panel("prompt", tokensView(tokens, selection, map, TOKEN_ROWS_ALONE));
  const cards = [
    decodedTextCard(tokens, selection, reader),
    idTableCard(tokens, selection, reader),
  ];
  const separator = grip(top, { axis: "y", label: "Resize the upper pane" });
  return [top, separator, h(".grid", cards), below(countsView(tokens))];
}

function parsePage(parse, { selection }) {
  const stepper = panel("parser", parserView(parse, selection));
  if (!parse.served) return stepper;
  return [servedView(parse.served), parse.served.changes.length ? below(stepper) : stepper];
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
  Checkup: checkupView,
  Diff: (diff, { selection }) => diffView(diff, selection),
  Editing: editingPage,
  Fix: (fix, { act }) => fixView(fix, act),
  FoundFormat: (found, { act }) => foundFormatView(found, act),
  Generation: generationPage,
  History: (history, { act }) => historyView(history, act),
  Lint: (lint, { selection, fixButton }) => lintView(lint, selection, fixButton),
  Live: ({ state, message }) => card("Streaming", `parser state: ${state}`, messageView(message)),
  Log: logView,
  Media: (media, { selection }) => mediaView(media, selection),
  Parse: parsePage,
  ParserComparison: parserComparisonView,
  PrefixComparison: prefixView,
  Profile: (profile, { selection }) => profileView(profile, selection),
  ProfileComparison: profileComparisonView,
  Prompt: promptPage,
  Ranking: (ranking, { act }) => rankingView(ranking, act),
  ReplayCheck: replayCheckView,
  Report: () => null, // It has only findings.
  RunComparison: (comparison, { selection }) => runComparisonView(comparison, selection),
  Scores: (scores, { selection }) => scoresView(scores, selection),
  ServerRecord: serverView,
  SnapshotCheck: snapshotCheckView,
  Stale: (text) => h(".notice.stale", { role: "status" }, text),
  Sweep: sweepView,
  Tokens: tokensPage,
  Trace: (trace, { selection, act, fixButton }) => traceView(trace, selection, act, fixButton),
  UnreadableRow: ({ text }) => text && card("The row", "as it is in the file", h("pre", text)),
};
const KINDS_THAT_LIST_OWN_FINDINGS = new Set(["Trace", "Log", "Audit"]);
const KINDS_THAT_SAY_WHEN_CLEAN = new Set(["Lint", "Report", "Parse", "Editing"]);
// Where the host gives a view the class `wb-fill`, the panes of these share its height.
const KINDS_THAT_FILL = new Set(["Diff", "Editing", "Parse", "Prompt", "Tokens", "Trace"]);
// The payloads of these hold the whole record, which is saved under a name with this ending.
const REPORT_FILES = {
  Audit: "audit.json",
  Capabilities: "capabilities.json",
  Checkup: "doctor.json",
  Diff: "diff.json",
  Fix: "fix.json",
  FoundFormat: "format.json",
  Lint: "lint.json",
  Log: "log.json",
  ParserComparison: "parser-comparison.json",
  PrefixComparison: "prefix-cache.json",
  Profile: "profile.json",
  ProfileComparison: "profile-comparison.json",
  Ranking: "ranking.json",
  ReplayCheck: "replay-check.json",
  SnapshotCheck: "check.json",
  Sweep: "sweep.json",
};

function reportButtons({ kind, data }) {
  const subject = data.source ?? data.model ?? data.template ?? data.left?.name ?? data.format;
  return transferButtons("the report", {
    name: () => fileName(subject, REPORT_FILES[kind]),
    text: () => JSON.stringify(data, null, 2),
  });
}

function drawFindings({ kind, data }, { selection, fixButton }) {
  if (!data?.findings || KINDS_THAT_LIST_OWN_FINDINGS.has(kind)) return null;
  const quiet = !KINDS_THAT_SAY_WHEN_CLEAN.has(kind);
  return findingsView(data.findings, selection, { quiet, fixButton });
}

function drawData(payload, context) {
  const { kind, data } = payload;
  if (!kind) return [];
  if (!VIEWS[kind]) return [jsonPane(kind, data)];
  const elements = [VIEWS[kind](data, context)].flat(Infinity).filter(Boolean);
  if (REPORT_FILES[kind] && elements.length) withActions(elements[0], reportButtons(payload));
  return elements;
}

/** The content with all that is not `below` gathered into the first screen. */
function withFirstScreen(content) {
  const isBelow = (element) => element.matches(".wb-below");
  const screen = content.filter((element) => !isBelow(element));
  return [h(".stack.screen", screen), content.filter(isBelow)];
}

function closableFrame(title, content, act) {
  const closeButton = button("Close", () => act("close"), { "aria-label": `Close ${title}` });
  const header = h("header.controls", h("h3", title), h("span.grow"), closeButton);
  return h("section.framed.stack", header, content);
}

/** The source map for a payload's view, or null if the view needs none or makes its own. */
export function payloadSourceMap({ kind, data, starts }) {
  if (kind === "Editing") {
    const { prompt, tokens } = data.lastGood ?? data;
    return sourceMap(prompt, tokens);
  }
  if (kind === "Prompt") return sourceMap(data, starts && { starts });
  return null;
}

/**
 * The elements for a payload: its notice, its findings and its view. An unknown kind shows as JSON.
 *
 * The context has the `selection`, the payload's source `map`, and `act(action, value)`, which asks
 * the host to do something. `act` is undefined where there is no host to ask.
 */
export function drawPayload(payload, hostContext) {
  const context = { ...hostContext, fixButton: fixButtons(payload.fixable, hostContext.act) };
  const content = [
    payload.notice && h(".notice", payload.notice),
    drawFindings(payload, context),
    ...drawData(payload, context),
  ].filter(Boolean);
  if (payload.title) return closableFrame(payload.title, content, context.act);
  return KINDS_THAT_FILL.has(payload.kind) ? withFirstScreen(content) : content;
}
