// The request editor: a chat or its JSON. The text is the one truth, and is never changed behind the user's back.

import { button, fill, h, picture } from "./dom.js";
import { jsonArea, keepingFocus, pointAtBrokenJson, textArea } from "./fields.js";
import { entriesOf, readJson, writeJson } from "./json.js";

const ROLES = ["system", "developer", "user", "assistant", "tool"];
const IN_THE_FORM = ["messages", "tools", "temperature"];
const NEW_TOOL = {
  type: "function",
  function: { name: "my_tool", description: "What it does.", parameters: { type: "object", properties: {} } },
};

function asChat(text) {
  try {
    const value = readJson(text);
    const request = Array.isArray(value) ? { messages: value } : value;
    return request.messages.every((message) => typeof message.role === "string") ? request : null;
  } catch {
    return null;
  }
}

function callText({ function: called }) {
  const text = typeof called?.arguments === "string" ? called.arguments : writeJson(called?.arguments ?? {});
  return `${called?.name} ${text.length > 80 ? `${text.slice(0, 80)}…` : text}`;
}

const dataUrlOf = (file) =>
  new Promise((resolve) =>
    Object.assign(new FileReader(), { onload: (event) => resolve(event.target.result) }).readAsDataURL(file),
  );

export function requestEditor(root, { send, remember, normalise }) {
  let [text, mode, problem] = ["", "Chat", ""];

  function save(request, redraw = false) {
    send((text = writeJson(request, 2)));
    problem = "";
    if (redraw) draw();
  }

  function removeFrom(request, list, at) {
    remember(text);
    list.splice(at, 1);
    save(request, true);
  }

  // With no `index`, they go to the last user message.
  async function addImages(files, index) {
    if (!files.length || pointAtBrokenJson(root)) return;
    const other = [...files].find((file) => !file.type.startsWith("image/"));
    const urls = other ? [] : await Promise.all([...files].map(dataUrlOf));
    const request = asChat(text);
    const message = request?.messages[index] ?? request?.messages.findLast((each) => each.role === "user");
    if (other || !message) {
      problem = other ? `${other.name} is not an image.` : "An image needs a user message to go in. Add one first.";
      return draw();
    }
    const parts = Array.isArray(message.content) ? message.content : [{ type: "text", text: message.content ?? "" }];
    message.content = [...urls.map((url) => ({ type: "image_url", image_url: { url } })), ...parts];
    save(request, true);
  }

  function takingFiles(index) {
    return (event) => {
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      event.stopPropagation();
      addImages(event.dataTransfer.files, index);
    };
  }

  function messageEditor(request, message, index) {
    const change = (owner, key) => (value) => {
      owner[key] = value;
      save(request);
    };
    const remove = (list, at, label) => button("✕", () => removeFrom(request, list, at), { "aria-label": label });
    const part = (each, at) =>
      typeof each?.text === "string"
        ? textArea(`Message ${index} text`, each.text, change(each, "text"))
        : h(
            ".part",
            picture(each?.image_url?.url ?? "", "An image in the message") ?? h("code", each?.type ?? "part"),
            remove(message.content, at, "Remove this part"),
          );
    const content = Array.isArray(message.content)
      ? message.content.map(part)
      : typeof (message.content ?? "") === "string"
        ? textArea(`Message ${index} text`, message.content ?? "", change(message, "content"))
        : jsonArea("Content", message.content, change(message, "content"));
    const role = h(
      "select",
      { "aria-label": `Message ${index} role`, onchange: (event) => change(message, "role")(event.target.value) },
      [...new Set([...ROLES, message.role])].map((name) => h("option", { selected: name === message.role }, name)),
    );
    const chooser = h("input", {
      type: "file",
      accept: "image/*",
      multiple: true,
      hidden: true,
      onchange: (event) => addImages(event.target.files, index),
    });
    const calls = request.messages
      .slice(0, index)
      .flatMap((each) => (Array.isArray(each.tool_calls) ? each.tool_calls : []));
    const answered = message.tool_call_id && calls.findLast((call) => call?.id === message.tool_call_id);
    return h(
      ".turn",
      { ondrop: takingFiles(index), onpaste: (event) => addImages(event.clipboardData.files, index) },
      h(
        ".controls",
        role,
        h("span.grow"),
        chooser,
        button("Image", () => chooser.click(), { title: "Or drop or paste one here" }),
        remove(request.messages, index, `Remove message ${index}`),
      ),
      answered && h("p.note", `Result of ${callText(answered)}`),
      content,
      message.tool_calls?.length > 0 &&
        h(
          "details",
          h("summary", `Calls: ${message.tool_calls.map((call) => call?.function?.name).join(", ")}`),
          jsonArea("Tool calls", message.tool_calls, change(message, "tool_calls")),
        ),
    );
  }

  function chatEditor(request) {
    const tool = (each, at) =>
      h(
        "details",
        h("summary", `Tool: ${each?.function?.name}`),
        jsonArea(`Tool ${at}`, each, (value) => save(Object.assign(request, { tools: request.tools.with(at, value) }))),
        button("Remove this tool", () => removeFrom(request, request.tools, at)),
      );
    const setting = (name) =>
      h(
        "label",
        name,
        h("input", {
          type: "number",
          min: 0,
          step: "any",
          value: request[name],
          placeholder: "default",
          oninput(event) {
            request[name] = event.target.value === "" ? undefined : Number(event.target.value);
            save(request);
          },
        }),
      );
    const limit = "max_completion_tokens" in request ? "max_completion_tokens" : "max_tokens";
    const others = entriesOf(request)
      .map(([key]) => key)
      .filter((key) => key !== limit && !IN_THE_FORM.includes(key));
    const add = (key, value) => () => save(Object.assign(request, { [key]: [...(request[key] ?? []), value] }), true);
    return [
      request.messages.map((message, index) => messageEditor(request, message, index)),
      Array.isArray(request.tools) && request.tools.map(tool),
      h(
        ".controls",
        button(
          "+ Message",
          add("messages", { role: request.messages.at(-1)?.role === "user" ? "assistant" : "user", content: "" }),
        ),
        button("+ Tool", add("tools", structuredClone(NEW_TOOL))),
      ),
      h(".controls", setting(limit), setting("temperature")),
      others.length > 0 && h("p.note", `Also set, under JSON: ${others.join(", ")}`),
    ];
  }

  async function switchTo(next) {
    problem = "";
    if (next === "Chat" && !asChat(text)) {
      const answer = await normalise(text);
      if (answer.text) send((text = answer.text));
      else problem = answer.error;
    }
    mode = next;
    draw();
  }

  function draw() {
    const request = mode === "Chat" && asChat(text);
    const tab = (name) =>
      button(name, () => switchTo(name), { "aria-pressed": String(name === (request ? "Chat" : "JSON")) });
    const raw = () =>
      textArea("Request JSON", text, (typed) => send((text = typed)), {
        class: ["code", "tall"],
        placeholder: "JSON, or a curl command",
      });
    const head = h(".controls", h("h3", "Request"), h("span.grow"), tab("Chat"), tab("JSON"));
    keepingFocus(root, () =>
      fill(root, head, problem && h(".problem", { role: "alert" }, problem), request ? chatEditor(request) : raw()),
    );
  }

  function guardBrokenJson(event) {
    const redraws = event.target.closest("button") && !event.target.closest(".wb-broken");
    if (redraws && pointAtBrokenJson(root)) event.stopPropagation();
  }

  root.addEventListener("click", guardBrokenJson, { capture: true });
  root.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  root.addEventListener("drop", takingFiles());
  return (value) => {
    if (value === text) return;
    [text, problem] = [value ?? "", ""];
    draw();
  };
}
