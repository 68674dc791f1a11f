// The fields of a form that is redrawn as a whole.

import { codeEditor } from "./code-editor.js";
import { button } from "./components.js";
import { fill, h } from "./dom.js";
import { brokenJson, readJson, writeJson } from "./json.js";
import { isJson } from "./lex-json.js";

let suggestionListCount = 0;

/** A listener that sets `owner[key]` to the value that it gets, and saves the request. */
export function setterOf(owner, key, editor) {
  return (value) => {
    owner[key] = value;
    editor.save();
  };
}

/** A textarea that calls `onchange(text)` at every keystroke. */
export function textArea(label, text, onchange, attributes = {}) {
  const area = h("textarea.prose", {
    "aria-label": label,
    spellcheck: "false",
    oninput: () => onchange(area.value),
    ...attributes,
  });
  area.value = text;
  return area;
}

/** The same for one line, which may offer `suggestions`. */
export function textInput(label, text, onchange, placeholder, suggestions = []) {
  const list = `wb-suggestions-${suggestionListCount++}`;
  const oninput = (event) => onchange(event.target.value);
  const options = suggestions.map((value) => h("option", { value }));
  const attributes = { "aria-label": label, title: placeholder, placeholder, list, oninput };
  return [
    h("input", { ...attributes, value: text, spellcheck: "false" }),
    h("datalist", { id: list }, options),
  ];
}

/** An editor of JSON that calls `onchange(text)` at every keystroke, whatever the text. */
export function codeField(label, text, onchange) {
  const editor = codeEditor({ language: "json", label, onchange });
  editor.setText(text);
  return editor.node;
}

/**
 * An editor of a JSON value, which calls `onchange(value)` at every keystroke.
 *
 * Text that is no JSON is given as `brokenJson`, so that the value before it can't be used.
 */
export function jsonArea(label, initialValue, onchange) {
  let validText = writeJson(initialValue, 2);
  const editor = codeEditor({ language: "json", label, onchange: onTyped });
  const discardButton = button("Discard", discard, { class: "small" });
  const warning = h(".controls.broken", h("span.note", "Broken JSON: nothing can run."));

  function discard() {
    editor.setText(validText);
    onTyped(validText);
    editor.area.focus();
  }

  function onTyped(text) {
    const isValid = isJson(text);
    editor.area.setCustomValidity(isValid ? "" : "Mend this JSON or discard it first.");
    warning.hidden = isValid;
    if (isValid) validText = text;
    onchange(isValid ? readJson(text) : brokenJson(text));
  }

  warning.append(discardButton);
  warning.hidden = true;
  editor.setText(validText);
  return [editor.node, warning];
}

/**
 * Show the user the first field with broken JSON, and return whether there is one.
 *
 * The form can't be drawn again until that is mended.
 */
export function revealBrokenJson(form) {
  const area = form.querySelector("textarea:invalid");
  if (!area) return false;
  area.closest("details")?.setAttribute("open", "");
  area.reportValidity();
  return true;
}

function controlName(element) {
  return element.getAttribute("aria-label") ?? element.textContent;
}

/**
 * Replace a form's content. What was folded or unfolded stays so, by its `data-key`.
 *
 * A focused button's or menu's namesake, or else its neighbour, gets the focus.
 */
export function fillKeepingPlace(form, ...children) {
  const controls = () => [...form.querySelectorAll("button, select")];
  const folds = () => [...form.querySelectorAll("details[data-key]")];
  const wasOpen = new Map(folds().map((fold) => [fold.dataset.key, fold.open]));
  const focused = document.activeElement;
  const position = controls().indexOf(focused);
  fill(form, children);
  for (const fold of folds()) fold.open = wasOpen.get(fold.dataset.key) ?? fold.open;
  if (position < 0) return;
  const namesake = controls().find((element) => controlName(element) === controlName(focused));
  (namesake ?? controls()[position] ?? controls().at(-1)).focus();
}
