// The request editor, which shows a request as a chat form or as JSON.
//
// The JSON text is the only state, and changes only when the user changes the request.

import { chatForm } from "./chat-form.js";
import { button } from "./components.js";
import { h } from "./dom.js";
import { fillKeepingFocus, revealBrokenJson, textArea } from "./fields.js";
import { readJson, writeJson } from "./json.js";

/** The request in a text, or null if the chat form can't show it. */
function readChat(text) {
  try {
    const value = readJson(text);
    const request = Array.isArray(value) ? { messages: value } : value;
    const hasRoles = request.messages.every((message) => typeof message.role === "string");
    return hasRoles ? request : null;
  } catch {
    return null;
  }
}

function readDataUrl(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(file);
  });
}

function contentParts({ content }) {
  if (Array.isArray(content)) return content;
  return [{ type: "text", text: content ?? "" }];
}

/**
 * Put the editor into `root`, and return a function that gives it a new text.
 *
 * The host has three functions:
 *   send(text)        gets the text after every change
 *   remember(text)    gets the text before something is removed, for Undo
 *   normalise(text)   turns, say, a curl command into JSON: a promise of `{ text }` or `{ error }`
 */
export function requestEditor(root, { send, remember, normalise }) {
  let text = "";
  let mode = "Chat";
  let problem = null;

  function changeText(newText) {
    text = newText;
    send(text);
  }

  function save(request) {
    changeText(writeJson(request, 2));
    problem = null;
  }

  function saveAndRedraw(request) {
    save(request);
    draw();
  }

  function showProblem(message) {
    problem = message;
    draw();
  }

  /** Put images at the start of a message. With no `messageIndex`, of the last user message. */
  async function addImages(fileList, messageIndex) {
    const files = [...fileList];
    if (!files.length || revealBrokenJson(root)) return;
    const wrongFile = files.find((file) => !file.type.startsWith("image/"));
    if (wrongFile) {
      showProblem(`${wrongFile.name} is not an image.`);
      return;
    }
    const urls = await Promise.all(files.map(readDataUrl));
    // The text is read only now, since the user may have typed while the files were loading.
    const request = readChat(text);
    const messages = request?.messages ?? [];
    const message = messages[messageIndex] ?? messages.findLast(({ role }) => role === "user");
    if (!message) {
      showProblem("An image needs a user message to go in. Add one first.");
      return;
    }
    const images = urls.map((url) => ({ type: "image_url", image_url: { url } }));
    message.content = [...images, ...contentParts(message)];
    saveAndRedraw(request);
  }

  function dropFiles(event, messageIndex) {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    event.stopPropagation();
    addImages(event.dataTransfer.files, messageIndex);
  }

  function drawChat(request) {
    return chatForm(request, {
      save: () => save(request),
      saveAndRedraw: () => saveAndRedraw(request),
      remove(list, index) {
        remember(text);
        list.splice(index, 1);
        saveAndRedraw(request);
      },
      addImages,
      dropFiles,
    });
  }

  function drawJson() {
    const attributes = { class: ["code", "tall"], placeholder: "JSON, or a curl command" };
    return textArea("Request JSON", text, changeText, attributes);
  }

  async function switchMode(newMode) {
    problem = null;
    if (newMode === "Chat" && !readChat(text)) {
      const answer = await normalise(text);
      if (answer.text) {
        changeText(answer.text);
      } else {
        problem = answer.error;
      }
    }
    mode = newMode;
    draw();
  }

  function draw() {
    const request = mode === "Chat" ? readChat(text) : null;
    const shownMode = request ? "Chat" : "JSON";
    const modeButtons = ["Chat", "JSON"].map((name) =>
      button(name, () => switchMode(name), { "aria-pressed": String(name === shownMode) }),
    );
    fillKeepingFocus(
      root,
      h(".controls", h("h3", "Request"), h("span.grow"), modeButtons),
      problem && h(".problem", { role: "alert" }, problem),
      request ? drawChat(request) : drawJson(),
    );
  }

  /** Stop a click that would redraw the form, while a field holds JSON that would be lost. */
  function guardBrokenJson(event) {
    const wouldRedraw = event.target.closest("button") && !event.target.closest(".wb-broken");
    if (wouldRedraw && revealBrokenJson(root)) event.stopPropagation();
  }

  function allowFileDrop(event) {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  }

  function update(newText) {
    if (newText === text) return;
    text = newText ?? "";
    problem = null;
    draw();
  }

  root.addEventListener("click", guardBrokenJson, { capture: true });
  root.addEventListener("dragover", allowFileDrop);
  root.addEventListener("drop", (event) => dropFiles(event));
  return update;
}
