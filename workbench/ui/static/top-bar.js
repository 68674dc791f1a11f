// The top bar, its Workspace menu, and the small controls of the bar below it.

import { button } from "../../views/static/components.js";
import { fill, h } from "../../views/static/dom.js";
import { openTab, replaceValues, startPage, travel, watchPage } from "./page-state.js";
import { recentWorkspaces, saveAtAnAddress, watchSaving } from "./saving.js";
import { addressParameter, recall, retain } from "./storage.js";
import { EDITED_TEMPLATE_NAME, templateChoice } from "./template-field.js";
import { watchSteps } from "./undo.js";

const TAB_STEPS = { ArrowLeft: -1, ArrowRight: 1 };

function tabList(names) {
  const tabs = names.map((name) =>
    h("button", { type: "button", role: "tab", onclick: () => openTab(name) }, name),
  );

  function moveByKey(event) {
    const next = tabs[tabs.indexOf(event.target) + TAB_STEPS[event.key]];
    next?.focus();
    next?.click();
  }

  let shownName = null;
  watchPage((_, openName) => {
    if (openName === shownName) return;
    shownName = openName;
    for (const [index, tab] of tabs.entries()) {
      tab.setAttribute("aria-selected", names[index] === openName);
      tab.tabIndex = names[index] === openName ? 0 : -1;
    }
  });
  return h("nav", { role: "tablist", onkeydown: moveByKey }, tabs);
}

function savingState() {
  const state = h("span.saving", { id: "saving", role: "status" });
  watchSaving((text, problem) => {
    fill(state, text, problem && h("span.reason", problem));
    state.toggleAttribute("data-failed", Boolean(problem));
  });
  return state;
}

function undoButtons() {
  const undo = button("Undo", () => travel("undo"));
  const redo = button("Redo", () => travel("redo"));
  watchSteps((lists) => {
    undo.disabled = !lists.undo.length;
    redo.disabled = !lists.redo.length;
  });
  return [undo, redo];
}

function menuButton() {
  const opener = button("Workspace", null, { class: "menu-button", "aria-expanded": "false" });

  function show(isOpen) {
    opener.setAttribute("aria-expanded", isOpen);
    document.body.toggleAttribute("data-menu", isOpen);
    if (isOpen) dispatchEvent(new Event("workbench-menu"));
  }

  addEventListener("click", ({ target }) => {
    if (target.closest(".wb-stays")) return;
    show(target === opener && opener.ariaExpanded === "false");
  });
  addEventListener("keydown", ({ key }) => key === "Escape" && show(false));
  return opener;
}

/** Mount the top bar, and start the page. */
export function hostTopBar({ element }, { tabNames }) {
  const tools = h(".tools", savingState(), undoButtons(), menuButton());
  fill(element.firstElementChild, h("h1", "chat-workbench"), tabList(tabNames), tools);
  startPage(tabNames[0]);
}

function recentLink({ address, model, time }) {
  const when = new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return h("a", { href: `?w=${address}` }, when, h("small", model));
}

/** Mount the part of the menu that has this workspace's address, and those of others. */
export function hostAddresses({ element }) {
  const field = h("input.stays", { readonly: true, hidden: true, "aria-label": "Address" });

  // The address is shown too, since a page without TLS may not write to the clipboard.
  function copyAddress() {
    saveAtAnAddress();
    field.value = location.href;
    field.hidden = false;
    field.select();
    navigator.clipboard?.writeText(location.href).catch(() => {});
  }

  function draw() {
    const others = recentWorkspaces().filter(({ address }) => address !== addressParameter("w"));
    field.hidden = true;
    fill(
      element.firstElementChild,
      button("Copy its address", copyAddress, { class: "stays" }),
      field,
      button("Begin a new one", () => location.assign(location.pathname)),
      others.length > 0 && [h("span.caption", "Earlier, in this browser"), others.map(recentLink)],
    );
  }

  addEventListener("workbench-menu", draw);
}

/** Mount the button that collapses the request. */
export function hostRequestToggle({ element }) {
  const toggle = button("Request", () => show(toggle.ariaPressed !== "true"), {
    title: "Show or hide the request",
  });

  function show(isShown) {
    toggle.setAttribute("aria-pressed", isShown);
    document.body.toggleAttribute("data-request-hidden", !isShown);
    retain("sessionStorage", "shows the request", isShown);
  }

  show(recall("sessionStorage", "shows the request") ?? true);
  fill(element.firstElementChild, toggle);
}

/** Show what a field holds, as `describe(text)` has it, with a button that empties it. */
function mountChip(element, fieldName, removeLabel, describe) {
  const attributes = { type: "button", "aria-label": removeLabel, title: removeLabel };
  const onclick = () => replaceValues({ [fieldName]: "" });
  const remove = h("button", { ...attributes, onclick }, "✕");
  const name = h("span");
  const block = element.closest(".block");
  watchPage((values) => {
    const text = values[fieldName] ? describe(values[fieldName]) : "";
    block.hidden = !text;
    if (name.title === text) return;
    name.textContent = text;
    name.title = text;
  });
  fill(element.firstElementChild, h(".held", name, remove));
}

/** Mount the chip that names a template which is not the model's own. */
export function hostTemplateChip({ element }) {
  mountChip(element, "template", "Go back to the model's own template", (text) => {
    const { name = "a damaged template", is_edited: isEdited } = templateChoice(text) ?? {};
    if (name === EDITED_TEMPLATE_NAME) return `Using ${name}`;
    return `Using ${name}${isEdited ? ", edited" : ""}`;
  });
}

/** Mount the chip that names the uploaded dataset. */
export function hostUploadChip({ element }) {
  mountChip(element, "dataset", "Remove the dataset", (text) => JSON.parse(text).name);
}
