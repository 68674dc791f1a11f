// The fields of a form that is redrawn as a whole.

import { button } from "./components.js";
import { fill, h } from "./dom.js";
import { readJson, writeJson } from "./json.js";

/** A textarea that calls `onchange(text)` at every keystroke. */
export function textArea(label, text, onchange, attributes = {}) {
  const area = h("textarea", {
    "aria-label": label,
    spellcheck: "false",
    oninput: () => onchange(area.value),
    ...attributes,
  });
  area.value = text;
  return area;
}

/** A textarea of JSON, and its error line. It calls `onchange(value)` only for valid JSON. */
export function jsonArea(label, initialValue, onchange) {
  let validText = writeJson(initialValue, 1);
  const area = textArea(label, validText, onTyped, { class: "code" });
  const problem = h(".problem.broken", { hidden: true });

  function discard() {
    area.value = validText;
    onTyped(validText);
    area.focus();
  }

  function showProblem(error) {
    area.setCustomValidity("Mend this JSON or discard it first.");
    const message = `Broken JSON, so the request keeps the last valid version. ${error.message} `;
    fill(problem, message, button("Discard", discard));
    problem.hidden = false;
  }

  function onTyped(text) {
    let value;
    try {
      value = readJson(text);
    } catch (error) {
      showProblem(error);
      return;
    }
    area.setCustomValidity("");
    problem.hidden = true;
    validText = text;
    onchange(value);
  }

  return [area, problem];
}

/**
 * Show the user the first field with broken JSON, and return whether there is one.
 *
 * Broken JSON is kept only in its field, so a redraw would lose it.
 */
export function revealBrokenJson(form) {
  const area = form.querySelector("textarea:invalid");
  if (!area) return false;
  area.closest("details")?.setAttribute("open", "");
  area.reportValidity();
  return true;
}

function buttonName(element) {
  return element.getAttribute("aria-label") ?? element.textContent;
}

/** Replace a form's content. A focused button's namesake, or else its neighbour, gets the focus. */
export function fillKeepingFocus(form, ...children) {
  const focused = document.activeElement;
  const position = [...form.querySelectorAll("button")].indexOf(focused);
  fill(form, children);
  if (position < 0) return;
  const buttons = [...form.querySelectorAll("button")];
  const namesake = buttons.find((element) => buttonName(element) === buttonName(focused));
  const neighbour = buttons[Math.min(position, buttons.length - 1)];
  (namesake ?? neighbour).focus();
}
