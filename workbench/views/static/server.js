// What the server that answered a trace has told of it, and where each part came from.

import { card, table } from "./components.js";
import { diffView } from "./diff.js";
import { h } from "./dom.js";
import { textPane } from "./pane.js";
import { selectionStore } from "./selection.js";
import { codePoints, formatNumber, joinWithDots, plural, showInvisibles } from "./text.js";

const NOT_TOLD = "The server does not tell it";

/** One sentence on whose prompt the trace shows, and whether it is the server's. */
export function serverNotice({ upstream, prompt, server }) {
  if (!upstream) return null;
  const engine = server?.engine ? ` (${server.engine})` : "";
  let whose = "";
  if (prompt && server && !server.reference) {
    whose = "The prompt here is the server's own. It was not compared with a reference model's.";
  } else if (server?.is_same_prompt) {
    whose = "Its prompt is the same as the reference's, which is shown here.";
  } else if (server?.diff) {
    whose = "The prompt here is the reference's. The server's differs: see the Server card below.";
  } else if (prompt) {
    whose = "The prompt and tokens below are our own rendering, not the server's.";
  }
  return h(".notice", `Answered by ${upstream}${engine}. ${whose}`.trim());
}

function sourceRows({ sources, prompt_text: text, prompt_ids: ids, raw_output: output }) {
  const characters = (value) => value !== null && plural(codePoints(value).length, "character");
  const rows = [
    ["Prompt", characters(text), sources.prompt_text],
    ["Prompt's ids", ids && plural(ids.length, "token"), sources.prompt_ids],
    ["Raw output", characters(output), sources.raw_output],
  ];
  return rows.map(([name, size, source]) => [name, size || "", source ?? NOT_TOLD]);
}

function addedFieldsNote(label, fields) {
  if (!fields || !Object.keys(fields).length) return null;
  return h(".detail", `${label}: ${JSON.stringify(fields)}`);
}

/** A text of the server's that is folded away until it is wanted. */
function foldedServerText(label, text) {
  if (!text) return null;
  const folded = h("details", h("summary", label));
  function fillOnce() {
    const chars = codePoints(text);
    const drawRow = (start, end) => showInvisibles(chars.slice(start, end));
    folded.append(textPane(chars, { label, drawRow }).node);
  }
  folded.addEventListener("toggle", fillOnce, { once: true });
  return folded;
}

/** The card of a trace's `server`, with the diff of its prompt and ours if they differ. */
export function serverView(server) {
  const { context_length: contextLength, second_request: second } = server;
  const note = joinWithDots(
    server.engine ?? "engine unknown",
    server.version,
    contextLength && `context of ${formatNumber(contextLength)} tokens`,
  );
  return card(
    "Server",
    note,
    table(["", "Size", "Where it came from"], sourceRows(server)),
    addedFieldsNote("Added to the request", server.added_fields),
    addedFieldsNote("Added to the second request", second?.added_fields),
    // Its findings have no places, and a click in it must not move the trace's selection.
    server.diff && h(".stack", diffView(server.diff, selectionStore({}, Boolean))),
    foldedServerText("The server's prompt", server.prompt_text),
    foldedServerText("The server's ids", server.prompt_ids?.join(", ")),
    foldedServerText("The server's template", server.template),
    foldedServerText("The raw output", server.raw_output),
    foldedServerText("The answer to the second request", second?.response),
  );
}
