// The parts of the chat form that write tool calls, and link results to them.
//
// OpenAI's call is `{ id, function: { name, arguments } }`, and its result has a `tool_call_id`.
// Llama Stack's is `{ call_id, tool_name, arguments }`, and its result has a `call_id`.

import { button, iconButton } from "./components.js";
import { fill, h } from "./dom.js";
import { codeField, jsonArea, setterOf, textInput } from "./fields.js";
import { writeJson } from "./json.js";
import { shorten } from "./text.js";

const LONGEST_ARGUMENTS_CHARS = 80;

function isObject(value) {
  return value?.constructor === Object;
}

/** The name of a tool or of a call to one, wherever its protocol keeps it. */
export function toolName(toolOrCall) {
  return toolOrCall?.function?.name ?? toolOrCall?.tool_name ?? toolOrCall?.name ?? "(no name)";
}

function callsOf(message) {
  return Array.isArray(message.tool_calls) ? message.tool_calls : [];
}

function toolsOf(request) {
  return Array.isArray(request.tools) ? request.tools : [];
}

function callIdKey(call) {
  return "call_id" in call ? "call_id" : "id";
}

function callId(call) {
  return call?.call_id ?? call?.id;
}

function answeredId(message) {
  return message.tool_call_id ?? message.call_id;
}

/** The object that holds a call's name and arguments. */
function functionOf(call) {
  return isObject(call?.function) ? call.function : call;
}

/** The messages that follow the one at `index` and hold tools' results. */
function resultsAfter(messages, index) {
  const later = messages.slice(index + 1);
  const end = later.findIndex(({ role }) => role !== "tool");
  return end < 0 ? later : later.slice(0, end);
}

/** An id that no call has. It is nine letters and digits, as Mistral's templates demand. */
function unusedCallId(messages) {
  const used = new Set(messages.flatMap(callsOf).map(callId));
  const idOf = (count) => `call${String(count).padStart(5, "0")}`;
  let number = 1;
  while (used.has(idOf(number))) number++;
  return idOf(number);
}

/** Add a call of the request's first tool to a message. */
export function addCall(request, message) {
  const [tool] = toolsOf(request);
  const id = unusedCallId(request.messages);
  const name = tool ? toolName(tool) : "my_tool";
  let call = { id, type: "function", function: { name, arguments: "{}" } };
  if (tool?.tool_name) call = { call_id: id, tool_name: name, arguments: {} };
  message.tool_calls = [...callsOf(message), call];
}

function linkResult(result, call) {
  const isLlamaStack = "call_id" in result || (!("tool_call_id" in result) && "call_id" in call);
  result[isLlamaStack ? "call_id" : "tool_call_id"] = callId(call);
  for (const key of ["name", "tool_name"]) {
    if (key in result) result[key] = toolName(call);
  }
}

function addResult(messages, index, call) {
  call[callIdKey(call)] ??= unusedCallId(messages);
  const result = { role: "tool" };
  linkResult(result, call);
  result.content = "";
  messages.splice(index + 1 + resultsAfter(messages, index).length, 0, result);
}

function describeCall(call) {
  const given = functionOf(call).arguments ?? {};
  const text = typeof given === "string" ? given : writeJson(given);
  return `${toolName(call)} ${shorten(text, LONGEST_ARGUMENTS_CHARS)} (${callId(call)})`;
}

/** For a tool's result, the menu of the earlier calls that it may answer. Else null. */
export function answeredCallField(messages, index, editor) {
  const result = messages[index];
  if (result.role !== "tool") return null;
  const select = h("select", { "aria-label": `Message ${index} answers`, onchange: link });
  let calls = [];

  function link() {
    linkResult(result, calls[select.value]);
    editor.saveAndRedraw();
  }

  function drawOptions() {
    const id = answeredId(result);
    calls = messages.slice(0, index).flatMap(callsOf).filter(callId);
    const answered = calls.findLastIndex((call) => callId(call) === id);
    const options = calls.map((call, value) =>
      h("option", { value, selected: value === answered }, `Result of ${describeCall(call)}`),
    );
    const unlinked = id ? `Result of ${id}, which no earlier call has` : "Linked to no call";
    fill(
      select,
      answered < 0 && h("option", { selected: true, disabled: true }, unlinked),
      options,
    );
  }

  editor.watch(drawOptions);
  return select;
}

/** Text is kept as typed, even if it is no JSON, since a model may write just that. */
function argumentsField(label, owner, editor) {
  const setArguments = setterOf(owner, "arguments", editor);
  if (typeof owner.arguments === "string") return codeField(label, owner.arguments, setArguments);
  return jsonArea(label, owner.arguments ?? {}, setArguments);
}

function callForm(request, index, position, editor) {
  const { messages } = request;
  const calls = messages[index].tool_calls;
  const call = calls[position];
  const label = `Message ${index} call ${position}`;
  if (!isObject(call)) return jsonArea(label, call, setterOf(calls, position, editor));
  const owner = functionOf(call);
  const answers = (result) => callId(call) !== undefined && answeredId(result) === callId(call);
  const results = resultsAfter(messages, index).filter(answers);

  /** A listener that sets a field of the call, and keeps its results linked to it. */
  function linkedSetter(holder, key) {
    return (value) => {
      holder[key] = value;
      for (const result of results) linkResult(result, call);
      editor.save();
    };
  }

  function answer() {
    addResult(messages, index, call);
    editor.saveAndRedraw();
  }

  function remove() {
    editor.remember();
    calls.splice(position, 1);
    if (!calls.length) delete messages[index].tool_calls;
    editor.saveAndRedraw();
  }

  const nameKey = "tool_name" in owner ? "tool_name" : "name";
  const names = toolsOf(request).map(toolName);
  const controls = h(
    ".controls",
    textInput(`${label} name`, owner[nameKey], linkedSetter(owner, nameKey), "name", names),
    textInput(`${label} id`, callId(call), linkedSetter(call, callIdKey(call)), "id"),
    !results.length && button("+ Result", answer, { class: "small" }),
    iconButton("remove", `Remove call ${position} of message ${index}`, remove),
  );
  return h(".call", controls, argumentsField(`${label} arguments`, owner, editor));
}

/** The fields of a message's calls, or null if it has none. */
export function callsField(request, index, editor) {
  const calls = callsOf(request.messages[index]);
  if (!calls.length) return null;
  const summary = h("summary");
  editor.watch(() => fill(summary, `Calls: ${calls.map(toolName).join(", ")}`));
  const forms = calls.map((_call, position) => callForm(request, index, position, editor));
  return h("details", { open: true, "data-key": `calls ${index}` }, summary, forms);
}
