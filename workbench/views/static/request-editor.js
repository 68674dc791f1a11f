// The request editor, which shows a request as a chat form or as JSON.
//
// The JSON text is the only state, and changes only when the user changes the request.

import { chatForm } from "./chat-form.js";
import { codeEditor } from "./code-editor.js";
import { button, withActions } from "./components.js";
import { fill, h } from "./dom.js";
import { fillKeepingPlace, revealBrokenJson } from "./fields.js";
import { readJson, writeJson } from "./json.js";
import { mediaChip } from "./media-chip.js";
import { transferButtons } from "./transfer.js";
import { longDataUrlsIn, referencesIn, upload, withUploadsInlined } from "./uploads.js";

const ANTHROPIC_BLOCKS = /^(tool_use|tool_result|server_tool_use|redacted_thinking)$/;
const ONLY_AS_JSON = "The chat form writes OpenAI's chat shapes, so edit this request as JSON.";

/** Whether a request is in a protocol that the form's buttons would mix OpenAI's shapes into. */
function isOtherProtocol({ messages, input, prompt, system, stop_sequences, tools }) {
  if (!messages) return Boolean(input || prompt);
  const blocks = messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
  return Boolean(
    system ||
      stop_sequences ||
      (Array.isArray(tools) && tools.some((tool) => tool?.input_schema)) ||
      blocks.some(
        (block) => block?.source || block?.signature || ANTHROPIC_BLOCKS.test(block?.type),
      ),
  );
}

function holdsOtherProtocol(text) {
  try {
    return isOtherProtocol(readJson(text));
  } catch {
    return false;
  }
}

/** The request in a text, or null if the chat form can't show it. */
function readChat(text) {
  try {
    const value = readJson(text);
    const request = Array.isArray(value) ? { messages: value } : value;
    const hasRoles = request.messages.every((message) => typeof message.role === "string");
    return hasRoles && !isOtherProtocol(request) ? request : null;
  } catch {
    return null;
  }
}

function readDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function uploadImage(file) {
  if (!file.type.startsWith("image/")) throw new Error(`${file.name} is not an image.`);
  try {
    return await upload(await readDataUrl(file), file.name);
  } catch (error) {
    throw new Error(`${file.name} was not attached. ${error.message}`);
  }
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
  const problemLine = h(".problem", { role: "alert", hidden: true });
  const chips = h(".controls");
  const jsonEditor = codeEditor({
    language: "request",
    label: "Request JSON",
    placeholder: "JSON, a curl command or a line of a log",
    onchange: takeTypedJson,
  });
  const transfer = transferButtons("the request", {
    name: () => "request.json",
    text: () => withUploadsInlined(text),
  });
  const urlsBeingUploaded = new Set();
  let text = "";
  let mode = "Chat";
  let formListeners = [];

  function changeText(newText) {
    text = newText;
    send(text);
  }

  function showProblem(message) {
    fill(problemLine, message);
    problemLine.hidden = !message;
  }

  function save(request) {
    changeText(writeJson(request, 2));
    showProblem(null);
    for (const listener of formListeners) listener();
  }

  function saveAndRedraw(request) {
    save(request);
    draw();
  }

  /** Put images at the start of a message. With no `messageIndex`, of the last user message. */
  async function addImages(fileList, messageIndex) {
    const files = [...fileList];
    if (!files.length || revealBrokenJson(root)) return;
    let urls;
    try {
      urls = await Promise.all(files.map(uploadImage));
    } catch (error) {
      showProblem(error.message);
      return;
    }
    // The text is read only now, since the user may have typed while the files were loading.
    const request = readChat(text);
    const messages = request?.messages ?? [];
    const message = messages[messageIndex] ?? messages.findLast(({ role }) => role === "user");
    if (holdsOtherProtocol(text)) {
      showProblem(`The image was not added. ${ONLY_AS_JSON}`);
      return;
    }
    if (!request) {
      showProblem("An image needs a request to go in. Mend the JSON first.");
      return;
    }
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
      remember: () => remember(text),
      watch(listener) {
        formListeners.push(listener);
        listener();
      },
      addImages,
      dropFiles,
    });
  }

  function drawChips() {
    const references = referencesIn(text);
    if (chips.dataset.shown === references.join()) return;
    chips.dataset.shown = references.join();
    fill(chips, references.map(mediaChip));
  }

  /** Upload a data URL that was pasted into the JSON, and put its reference in its place. */
  async function replaceDataUrl(url) {
    urlsBeingUploaded.add(url);
    try {
      const reference = await upload(url);
      const { area } = jsonEditor;
      const caret = area.value.slice(0, area.selectionEnd).replaceAll(url, reference).length;
      changeText(text.replaceAll(url, reference));
      draw();
      area.setSelectionRange(caret, caret);
      urlsBeingUploaded.delete(url);
    } catch (error) {
      showProblem(`A data URL stays in the text, which slows typing. ${error.message}`);
    }
  }

  function takeTypedJson(newText) {
    mode = "JSON";
    changeText(newText);
    drawChips();
    for (const url of longDataUrlsIn(text)) {
      if (!urlsBeingUploaded.has(url)) replaceDataUrl(url);
    }
  }

  function drawJson() {
    if (jsonEditor.area.value !== text) jsonEditor.setText(text);
    drawChips();
    return [jsonEditor.node, chips];
  }

  async function switchMode(newMode) {
    showProblem(null);
    if (newMode === "Chat" && !readChat(text) && !holdsOtherProtocol(text)) {
      const answer = await normalise(text);
      if (answer.text) {
        changeText(answer.text);
      } else {
        showProblem(answer.error);
      }
    }
    if (newMode === "Chat" && holdsOtherProtocol(text)) showProblem(ONLY_AS_JSON);
    mode = newMode;
    draw();
  }

  function draw() {
    const request = mode === "Chat" ? readChat(text) : null;
    const shownMode = request ? "Chat" : "JSON";
    const modeButtons = ["Chat", "JSON"].map((name) => {
      const attributes = { class: "small", "aria-pressed": String(name === shownMode) };
      return button(name, () => switchMode(name), attributes);
    });
    const header = h(".controls", h("h3", "Request"), modeButtons);
    const wasTyping = document.activeElement === jsonEditor.area;
    formListeners = [];
    fillKeepingPlace(
      root,
      withActions(header, !request && jsonEditor.searchButton, transfer),
      problemLine,
      request ? drawChat(request) : drawJson(),
    );
    if (wasTyping) jsonEditor.area.focus();
  }

  /** Stop what would redraw the form, while a field holds JSON that the form could not show. */
  function guardBrokenJson(event) {
    const control = event.target.closest("button, select");
    if (!control || control.closest(".wb-broken, .wb-code, .wb-actions")) return;
    if (!revealBrokenJson(root)) return;
    event.stopPropagation();
    if (event.type !== "change") return;
    for (const option of control.options) option.selected = option.defaultSelected;
  }

  function allowFileDrop(event) {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  }

  function update(newText) {
    if (newText === text) return;
    text = newText ?? "";
    showProblem(null);
    draw();
  }

  root.addEventListener("click", guardBrokenJson, { capture: true });
  root.addEventListener("change", guardBrokenJson, { capture: true });
  root.addEventListener("dragover", allowFileDrop);
  root.addEventListener("drop", (event) => dropFiles(event));
  draw();
  return update;
}
