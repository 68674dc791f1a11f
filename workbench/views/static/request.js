// The request editor: a chat or its JSON. The text is the one truth, and is never changed behind the user's back.

import { button, fill, h, picture } from "./dom.js";

const ROLES = ["system", "developer", "user", "assistant", "tool"];
const IN_THE_FORM = ["messages", "tools", "temperature"];
const NEW_TOOL = {
  type: "function",
  function: { name: "my_tool", description: "What it does.", parameters: { type: "object", properties: {} } },
};

function asChat(text) {
  try {
    const value = JSON.parse(text);
    const request = Array.isArray(value) ? { messages: value } : value;
    return request.messages.every((message) => typeof message.role === "string") ? request : null;
  } catch {
    return null;
  }
}

function callText({ function: called }) {
  const text = typeof called?.arguments === "string" ? called.arguments : JSON.stringify(called?.arguments ?? {});
  return `${called?.name} ${text.length > 80 ? `${text.slice(0, 80)}…` : text}`;
}

// A redraw replaces every control, so the focus is put back on the same one, or on the nearest that is left.
function keepingFocus(root, redraw) {
  const controls = () => [...root.querySelectorAll("button")];
  const nameOf = (node) => node.getAttribute("aria-label") ?? node.textContent;
  const [active, position] = [document.activeElement, controls().indexOf(document.activeElement)];
  redraw();
  if (position < 0) return;
  const now = controls();
  (now.find((node) => nameOf(node) === nameOf(active)) ?? now[Math.min(position, now.length - 1)]).focus();
}

export function requestEditor(root, { send, normalise }) {
  let [text, mode, problem] = ["", "Chat", ""];

  function save(request, redraw = false) {
    send((text = JSON.stringify(request, null, 2)));
    if (redraw) draw();
  }

  function textArea(label, value, oninput, more = {}) {
    const area = h("textarea", {
      "aria-label": label,
      spellcheck: "false",
      oninput: () => oninput(area.value, area),
      ...more,
    });
    area.value = value;
    return area;
  }

  function jsonArea(label, value, apply) {
    return textArea(
      label,
      JSON.stringify(value, null, 1),
      (typed, area) => {
        try {
          apply(JSON.parse(typed));
          area.setCustomValidity("");
        } catch {
          area.setCustomValidity("This is not valid JSON yet, so it is not part of the request.");
        }
      },
      { class: "code" },
    );
  }

  async function addImages(request, message, files) {
    const read = (file) =>
      new Promise((resolve) =>
        Object.assign(new FileReader(), { onload: (event) => resolve(event.target.result) }).readAsDataURL(file),
      );
    const urls = await Promise.all([...files].filter((file) => file.type.startsWith("image/")).map(read));
    if (!urls.length) return;
    const parts = Array.isArray(message.content) ? message.content : [{ type: "text", text: message.content ?? "" }];
    message.content = [...urls.map((url) => ({ type: "image_url", image_url: { url } })), ...parts];
    save(request, true);
  }

  function messageEditor(request, message, index) {
    const change = (owner, key) => (value) => {
      owner[key] = value;
      save(request);
    };
    const remove = (list, at, label) =>
      button("✕", () => list.splice(at, 1) && save(request, true), { "aria-label": label });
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
      onchange: (event) => addImages(request, message, event.target.files),
    });
    const calls = request.messages
      .slice(0, index)
      .flatMap((each) => (Array.isArray(each.tool_calls) ? each.tool_calls : []));
    const answered = message.tool_call_id && calls.findLast((call) => call?.id === message.tool_call_id);
    const ondrop = (event) =>
      event.dataTransfer.files.length &&
      (event.preventDefault(), addImages(request, message, event.dataTransfer.files));
    return h(
      ".turn",
      {
        ondrop,
        ondragover: (event) => event.preventDefault(),
        onpaste: (event) => addImages(request, message, event.clipboardData.files),
      },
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
        button("Remove this tool", () => request.tools.splice(at, 1) && save(request, true)),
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
    const others = Object.keys(request).filter((key) => key !== limit && !IN_THE_FORM.includes(key));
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

  return (value) => {
    if (value === text) return;
    [text, problem] = [value ?? "", ""];
    draw();
  };
}
