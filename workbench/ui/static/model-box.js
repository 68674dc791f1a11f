// The box for a model's name. It suggests models, but its value is always what was typed or picked.

import { fill, h } from "../../views/static/dom.js";
import { replaceValues, watchPage } from "./page-state.js";
import { templateChoice } from "./template-field.js";

const OPTION_STEPS = { ArrowUp: -1, ArrowDown: 1 };

/** Mount the box. A name counts once it is picked, Enter is pressed, or the box is left. */
export function hostModelBox({ element, props, watch }, { offered }) {
  const list = h(".options", { role: "listbox", id: "models", hidden: true });
  const input = h("input", {
    role: "combobox",
    "aria-label": "Model",
    "aria-controls": "models",
    "aria-expanded": "false",
    placeholder: "A Hub id, a folder or a server's URL",
    spellcheck: "false",
    autocomplete: "off",
  });
  let suggested = [];
  let activeIndex = -1;
  let hasExampleTemplate = false;

  function drawOption(name, index) {
    // Or the box would lose its focus, and close the list before the click.
    function onmousedown(event) {
      event.preventDefault();
    }
    const isActive = String(index === activeIndex);
    const onclick = () => commit(name);
    return h("div", { role: "option", "aria-selected": isActive, onmousedown, onclick }, name);
  }

  function suggest(names, index = -1) {
    suggested = names;
    activeIndex = index;
    fill(list, names.map(drawOption));
    list.hidden = !names.length;
    input.setAttribute("aria-expanded", !list.hidden);
  }

  function commit(name) {
    input.value = name;
    suggest([]);
    if (name === props.value) return;
    if (hasExampleTemplate) {
      replaceValues({ model: name, template: "" });
    } else {
      props.value = name;
    }
  }

  function takeKey(event) {
    if (event.key === "Enter") commit(suggested[activeIndex] ?? input.value.trim());
    if (event.key === "Escape") commit(props.value);
    const step = OPTION_STEPS[event.key];
    if (!step) return;
    event.preventDefault();
    const names = suggested.length ? suggested : offered;
    suggest(names, Math.min(Math.max(activeIndex + step, 0), names.length - 1));
  }

  function suggestMatches() {
    const typed = input.value.trim().toLowerCase();
    suggest(offered.filter((name) => name.toLowerCase().includes(typed)));
  }

  function showValue() {
    input.value = props.value;
  }

  input.addEventListener("click", () => suggest(offered));
  input.addEventListener("input", suggestMatches);
  input.addEventListener("keydown", takeKey);
  input.addEventListener("blur", () => commit(input.value.trim()));
  watchPage((values) => {
    hasExampleTemplate = Boolean(templateChoice(values.template)?.is_example);
  });
  watch("value", showValue);
  showValue();
  fill(element.firstElementChild, h("span.caption", "Model"), h(".combo", input, list));
}
