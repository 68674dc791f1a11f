// An assistant's message, and the streamed deltas that add up to it.

import { swatch } from "./components.js";
import { h } from "./dom.js";

const LONGEST_FIELD_CHARS = 3000;
const LONGEST_DELTA_CHARS = 400;
const MOST_CALLS = 50;

/** The message that a client has after these deltas. */
export function assembleMessage(deltas) {
  const message = { reasoning: "", content: "", tool_calls: [] };
  for (const delta of deltas) {
    message.reasoning += delta.reasoning ?? "";
    message.content += delta.content ?? "";
    for (const piece of delta.tool_calls ?? []) {
      message.tool_calls[piece.index] ??= { id: "", function: { name: "", arguments: "" } };
      const call = message.tool_calls[piece.index];
      call.id += piece.id ?? "";
      call.function.name += piece.function?.name ?? "";
      call.function.arguments += piece.function?.arguments ?? "";
    }
  }
  return message;
}

function describeDelta(delta) {
  const parts = [];
  for (const field of ["reasoning", "content"]) {
    if (delta[field]) parts.push(`${field} ${JSON.stringify(delta[field])}`);
  }
  for (const piece of delta.tool_calls ?? []) {
    const words = [`call ${piece.index}`];
    if (piece.id) words.push(`id ${piece.id}`);
    if (piece.function?.name) words.push(piece.function.name);
    words.push(JSON.stringify(piece.function?.arguments ?? ""));
    parts.push(words.join(" "));
  }
  return parts.join(", ").slice(0, LONGEST_DELTA_CHARS);
}

/** Deltas as text, one a line: `content "Hi", call 0 id a1 get_weather ""`. */
export function describeDeltas(deltas) {
  return deltas.map(describeDelta).join("\n");
}

/** One field of a message. Of a long one the end is kept, since that is where a stream adds. */
function messageField(colour, label, text, callId) {
  let shown = text;
  if (text.length > LONGEST_FIELD_CHARS) shown = `…${text.slice(-LONGEST_FIELD_CHARS)}`;
  const id = callId && h("span.note.call-id", { title: "The call's id" }, callId);
  return h(".field", swatch(colour, label), h("pre", shown), id || null);
}

/** A message's reasoning, content and tool calls. */
export function messageView(message) {
  const fields = [];
  if (message.reasoning) fields.push(messageField("reasoning", "reasoning", message.reasoning));
  if (message.content) fields.push(messageField("content", "content", message.content));
  // A stream that skips an index leaves a gap in the list.
  const calls = (message.tool_calls ?? []).filter(Boolean);
  for (const call of calls.slice(-MOST_CALLS)) {
    fields.push(messageField("name", call.function.name, call.function.arguments, call.id));
  }
  if (!fields.length) return h(".message", h("span.note", "Nothing yet."));
  return h(".message", fields);
}
