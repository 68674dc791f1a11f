// A request as a form: its messages, its tools and its two commonest settings.
//
// The form changes the request in place, and then tells its `editor`, which has these methods:
//   save()                    the request has changed
//   saveAndRedraw()           it has changed in a way that needs a new form
//   remove(list, index)       take an item out of one of its lists
//   addImages(files, index)   put files into a message
//   dropFiles(event, index)   the same, for a drop

import { button, picture } from "./components.js";
import { h } from "./dom.js";
import { jsonArea, textArea } from "./fields.js";
import { jsonEntries, writeJson } from "./json.js";
import { shorten } from "./text.js";

const MESSAGE_ROLES = ["system", "developer", "user", "assistant", "tool"];
const LONGEST_ARGUMENTS_CHARS = 80;
const NEW_TOOL = {
  type: "function",
  function: {
    name: "my_tool",
    description: "What it does.",
    parameters: { type: "object", properties: {} },
  },
};

/** A listener that sets `owner[key]` to the value that it gets, and saves the request. */
function setterOf(owner, key, editor) {
  return (value) => {
    owner[key] = value;
    editor.save();
  };
}

/** The name of a tool or of a call to one, wherever its protocol keeps it. */
function toolName(toolOrCall) {
  return toolOrCall?.function?.name ?? toolOrCall?.tool_name ?? toolOrCall?.name ?? "(no name)";
}

function removeButton(label, list, index, editor) {
  return button("✕", () => editor.remove(list, index), { "aria-label": label });
}

function contentFields(message, messageIndex, editor) {
  const label = `Message ${messageIndex} text`;
  const content = message.content ?? "";

  function partField(part, partIndex) {
    if (typeof part?.text === "string") {
      return textArea(label, part.text, setterOf(part, "text", editor));
    }
    const image = picture(part?.image_url?.url ?? "", "An image in the message");
    const preview = image ?? h("code", part?.type ?? "part");
    return h(".part", preview, removeButton("Remove this part", content, partIndex, editor));
  }

  if (Array.isArray(content)) return content.map(partField);
  const setContent = setterOf(message, "content", editor);
  if (typeof content === "string") return textArea(label, content, setContent);
  return jsonArea("Content", content, setContent);
}

function roleSelect(message, index, editor) {
  const roles = [...new Set([...MESSAGE_ROLES, message.role])];
  const options = roles.map((role) => h("option", { selected: role === message.role }, role));
  const setRole = setterOf(message, "role", editor);
  const onchange = (event) => setRole(event.target.value);
  return h("select", { "aria-label": `Message ${index} role`, onchange }, options);
}

function imageChooser(index, editor) {
  const input = h("input", {
    type: "file",
    accept: "image/*",
    multiple: true,
    hidden: true,
    onchange: (event) => editor.addImages(event.target.files, index),
  });
  return [input, button("Image", () => input.click(), { title: "Or drop or paste one here" })];
}

/** The latest tool call with this id in the messages, or null. */
function findCall(messages, callId) {
  for (const { tool_calls: calls } of messages.toReversed()) {
    if (!Array.isArray(calls)) continue;
    const found = calls.findLast((call) => call?.id === callId);
    if (found) return found;
  }
  return null;
}

/** For a tool's result, the line that names the call that it answers. Else null. */
function answeredCallNote(messages, index) {
  const callId = messages[index].tool_call_id;
  if (!callId) return null;
  const call = findCall(messages.slice(0, index), callId);
  if (!call) return null;
  const callArguments = call.function?.arguments ?? {};
  const text = typeof callArguments === "string" ? callArguments : writeJson(callArguments);
  return h("p.note", `Result of ${toolName(call)} ${shorten(text, LONGEST_ARGUMENTS_CHARS)}`);
}

function callsField(message, editor) {
  const calls = message.tool_calls;
  if (!calls?.length) return null;
  const names = calls.map(toolName);
  const area = jsonArea("Tool calls", calls, setterOf(message, "tool_calls", editor));
  return h("details", h("summary", `Calls: ${names.join(", ")}`), area);
}

function messageForm(messages, index, editor) {
  const message = messages[index];
  const controls = h(
    ".controls",
    roleSelect(message, index, editor),
    h("span.grow"),
    imageChooser(index, editor),
    removeButton(`Remove message ${index}`, messages, index, editor),
  );
  const listeners = {
    ondrop: (event) => editor.dropFiles(event, index),
    onpaste: (event) => editor.addImages(event.clipboardData.files, index),
  };
  return h(
    ".turn",
    listeners,
    controls,
    answeredCallNote(messages, index),
    contentFields(message, index, editor),
    callsField(message, editor),
  );
}

function toolForms(tools, editor) {
  if (!Array.isArray(tools)) return null;
  return tools.map((tool, index) =>
    h(
      "details",
      h("summary", `Tool: ${toolName(tool)}`),
      jsonArea(`Tool ${index}`, tool, setterOf(tools, index, editor)),
      button("Remove this tool", () => editor.remove(tools, index)),
    ),
  );
}

function addButtons(request, editor) {
  function addMessage() {
    const role = request.messages.at(-1)?.role === "user" ? "assistant" : "user";
    request.messages.push({ role, content: "" });
    editor.saveAndRedraw();
  }

  function addTool() {
    const tools = request.tools ?? [];
    request.tools = [...tools, structuredClone(NEW_TOOL)];
    editor.saveAndRedraw();
  }

  return h(".controls", button("+ Message", addMessage), button("+ Tool", addTool));
}

function settingField(request, key, editor) {
  function oninput(event) {
    const text = event.target.value;
    // An undefined value is left out of the JSON.
    request[key] = text === "" ? undefined : Number(text);
    editor.save();
  }

  const input = h("input", {
    type: "number",
    min: 0,
    step: "any",
    value: request[key],
    placeholder: "default",
    oninput,
  });
  return h("label", key, input);
}

/** The form's elements. They end with the names of the fields that the form can't show. */
export function chatForm(request, editor) {
  const limitKey = "max_completion_tokens" in request ? "max_completion_tokens" : "max_tokens";
  const settingKeys = [limitKey, "temperature"];
  const shownKeys = ["messages", "tools", ...settingKeys];
  const allKeys = jsonEntries(request).map(([key]) => key);
  const otherKeys = allKeys.filter((key) => !shownKeys.includes(key));
  const settings = settingKeys.map((key) => settingField(request, key, editor));
  return [
    request.messages.map((_message, index) => messageForm(request.messages, index, editor)),
    toolForms(request.tools, editor),
    addButtons(request, editor),
    h(".controls", settings),
    otherKeys.length > 0 && h("p.note", `Also set, under JSON: ${otherKeys.join(", ")}`),
  ];
}
