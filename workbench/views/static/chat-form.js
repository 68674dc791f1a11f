// A request as a form: its messages, its tools and its two commonest settings.
//
// The form changes the request in place, and then tells its `editor`, which has these methods:
//   save()                    the request has changed
//   saveAndRedraw()           it has changed in a way that needs a new form
//   remember()                something is about to be removed, which Undo should bring back
//   watch(listener)           call this now, and after every change
//   addImages(files, index)   put files into a message
//   dropFiles(event, index)   the same, for a drop

import { addCall, answeredCallField, callsField, toolName } from "./call-form.js";
import { button, iconButton } from "./components.js";
import { fill, h } from "./dom.js";
import { jsonArea, setterOf, textArea } from "./fields.js";
import { jsonEntries } from "./json.js";
import { mediaChip } from "./media-chip.js";

const MESSAGE_ROLES = ["system", "developer", "user", "assistant", "tool"];
const REASONING_KEYS = ["reasoning", "reasoning_content", "thinking"];
const NEW_TOOL = {
  type: "function",
  function: {
    name: "my_tool",
    description: "What it does.",
    parameters: { type: "object", properties: {} },
  },
};

function removeItem(list, index, editor) {
  editor.remember();
  list.splice(index, 1);
  editor.saveAndRedraw();
}

function removeButton(label, list, index, editor) {
  return iconButton("remove", label, () => removeItem(list, index, editor));
}

function partPreview(part) {
  const medium = part?.[part.type];
  const url = medium?.url ?? medium;
  if (typeof url === "string") return mediaChip(url);
  return h("span.chip", String(part?.type ?? "part"));
}

function contentFields(message, messageIndex, editor) {
  const label = `Message ${messageIndex} text`;
  const content = message.content ?? "";

  function partField(part, partIndex) {
    if (typeof part?.text === "string") {
      return textArea(label, part.text, setterOf(part, "text", editor));
    }
    const remove = removeButton("Remove this part", content, partIndex, editor);
    return h(".part", partPreview(part), remove);
  }

  if (Array.isArray(content)) return content.map(partField);
  const setContent = setterOf(message, "content", editor);
  if (typeof content === "string")
    return textArea(label, content, setContent, { placeholder: "Text" });
  return jsonArea("Content", content, setContent);
}

function roleSelect(message, index, editor) {
  const roles = [...new Set([...MESSAGE_ROLES, message.role])];
  const options = roles.map((role) => h("option", { selected: role === message.role }, role));

  function onchange(event) {
    message.role = event.target.value;
    editor.saveAndRedraw();
  }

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
  const attributes = { class: "small", title: "Or drop or paste one here" };
  return [input, button("Image", () => input.click(), attributes)];
}

function reasoningKeys(message) {
  return REASONING_KEYS.filter((key) => typeof message[key] === "string");
}

function reasoningField(message, index, key, editor) {
  function remove() {
    editor.remember();
    delete message[key];
    editor.saveAndRedraw();
  }

  const label = `Message ${index} ${key}`;
  const area = textArea(label, message[key], setterOf(message, key, editor));
  const removal = iconButton("remove", `Remove the ${key} of message ${index}`, remove);
  return h(".part", h("label", h("span.note", key), area), removal);
}

/** For an assistant's message, the buttons that give it reasoning and calls. Else null. */
function answerButtons(request, index, editor) {
  const message = request.messages[index];
  if (message.role !== "assistant") return null;

  function adder(what, add) {
    function onclick() {
      add();
      editor.saveAndRedraw();
    }
    return button(`+ ${what}`, onclick, { class: "small" });
  }

  function addReasoning() {
    // The request's other messages show which name its server or template reads.
    const [key = REASONING_KEYS[0]] = request.messages.flatMap(reasoningKeys);
    message[key] = "";
  }

  return h(
    ".controls",
    reasoningKeys(message).length === 0 && adder("Reasoning", addReasoning),
    adder("Call", () => addCall(request, message)),
  );
}

function messageForm(request, index, editor) {
  const { messages } = request;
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
    answeredCallField(messages, index, editor),
    reasoningKeys(message).map((key) => reasoningField(message, index, key, editor)),
    contentFields(message, index, editor),
    callsField(request, index, editor),
    answerButtons(request, index, editor),
  );
}

function toolForm(tools, index, editor) {
  const summary = h("summary");
  let name = toolName(tools[index]);
  editor.watch(() => {
    // While its JSON is broken, a tool keeps the name that it had.
    if (tools[index]?.constructor === Object) name = toolName(tools[index]);
    fill(summary, `Tool: ${name}`);
  });
  return h(
    "details",
    { "data-key": `tool ${index}` },
    summary,
    jsonArea(`Tool ${index}`, tools[index], setterOf(tools, index, editor)),
    button("Remove this tool", () => removeItem(tools, index, editor), { class: "small" }),
  );
}

function toolForms(tools, editor) {
  if (!Array.isArray(tools)) return null;
  return tools.map((_tool, index) => toolForm(tools, index, editor));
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
    request.messages.map((_message, index) => messageForm(request, index, editor)),
    toolForms(request.tools, editor),
    addButtons(request, editor),
    h(".controls", settings),
    otherKeys.length > 0 && h("p.note", `Also set, under JSON: ${otherKeys.join(", ")}`),
  ];
}
