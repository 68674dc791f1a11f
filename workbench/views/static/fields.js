// The fields of a form that is redrawn as a whole.

import { button, fill, h } from "./dom.js";
import { readJson, writeJson } from "./json.js";

export function textArea(label, value, oninput, more = {}) {
  const area = h("textarea", { "aria-label": label, spellcheck: "false", oninput: () => oninput(area.value), ...more });
  area.value = value;
  return area;
}

export function jsonArea(label, value, apply) {
  let valid = writeJson(value, 1);
  const [area, problem] = [textArea(label, valid, take, { class: "code" }), h(".problem.broken", { hidden: true })];

  function take(typed) {
    let parsed;
    try {
      parsed = readJson(typed);
    } catch (error) {
      area.setCustomValidity("Mend this JSON or discard it first.");
      const discard = button("Discard", () => (take((area.value = valid)), area.focus()));
      fill(problem, `Broken JSON, so the request keeps the last valid version. ${error.message} `, discard);
      problem.hidden = false;
      return;
    }
    area.setCustomValidity("");
    [valid, problem.hidden] = [typed, true];
    apply(parsed);
  }
  return [area, problem];
}

// Broken JSON is only in its field, so a redraw would lose it. Shows the user the first such field, if there is one.
export function pointAtBrokenJson(root) {
  const area = root.querySelector("textarea:invalid");
  area?.closest("details")?.setAttribute("open", "");
  area?.reportValidity();
  return area;
}

// A redraw replaces every control, so the focus is put back on the same one, or on the nearest that is left.
export function keepingFocus(root, redraw) {
  const controls = () => [...root.querySelectorAll("button")];
  const nameOf = (node) => node.getAttribute("aria-label") ?? node.textContent;
  const [active, position] = [document.activeElement, controls().indexOf(document.activeElement)];
  redraw();
  if (position < 0) return;
  const now = controls();
  (now.find((node) => nameOf(node) === nameOf(active)) ?? now[Math.min(position, now.length - 1)]).focus();
}
