// The workspace's values and the open tab. This is the browser's side of frame.py.

import { beginSaving, saveSoon, unsavedValues, visitor } from "./saving.js";
import { sendSlot, setSlot, slotNamed, watchMessages, watchSlot } from "./slots.js";
import { addressParameter, recall, retain, setAddressParameter } from "./storage.js";
import { replacesTemplate } from "./template-field.js";
import { pushStep, takeStep } from "./undo.js";

const POLL_MS = 1000;
const TABS_WITH_A_TRACE = ["Trace", "Requests"];
const UNCHANGED = { __type__: "update" };

const pageState = {
  values: {},
  tabs: {},
  tab: null,
  templateRevision: 0,
  noted: {},
  toSet: {},
  onSet: null,
  settleTimer: null,
  listeners: [],
};
const pageOpened = Promise.withResolvers();

/** Call `listener(values, tabName)` once the page is open, and whenever either changes. */
export async function watchPage(listener) {
  await pageOpened.promise;
  pageState.listeners.push(listener);
  listener(pageState.values, pageState.tab);
}

function tellListeners() {
  for (const listener of pageState.listeners) listener(pageState.values, pageState.tab);
}

function refreshOpenTab() {
  sendSlot(`refresh-${pageState.tab}`, String(pageState.templateRevision));
}

/** Gradio calls this whenever a field has changed. */
export async function noteValue(name, value) {
  await pageOpened.promise;
  pageState.noted[name] = value;
  // The fields that one update changes are taken together.
  clearTimeout(pageState.settleTimer);
  pageState.settleTimer = setTimeout(takeNotedValues);
  return [];
}

function takeNotedValues() {
  const before = pageState.values;
  const values = { ...before, ...pageState.noted };
  pageState.noted = {};
  const changed = Object.keys(values).filter((name) => values[name] !== before[name]);
  if (!changed.length) return;
  pageState.values = values;
  if (replacesTemplate(before, values)) pageState.templateRevision += 1;
  const { follows } = pageState.tabs[pageState.tab];
  if (changed.some((name) => follows.includes(name))) refreshOpenTab();
  saveSoon(values);
  tellListeners();
}

/** Give fields new values. The promise is kept once Gradio has them. */
function setValues(values) {
  Object.assign(pageState.toSet, values);
  sendSlot("setter", "");
  return new Promise((resolve) => {
    pageState.onSet = resolve;
  });
}

/** Gradio calls this for the values that `setValues` was given, in the order of the fields. */
export function valuesToSet() {
  const { toSet, values } = pageState;
  pageState.toSet = {};
  setTimeout(pageState.onSet);
  // A field that Gradio has not mounted yet would report no change.
  for (const [name, value] of Object.entries(toSet)) noteValue(name, value);
  return Object.keys(values).map((name) => (name in toSet ? toSet[name] : UNCHANGED));
}

/** Give fields new values. Undo brings their present ones back. */
export function replaceValues(values) {
  pushStep(Object.fromEntries(Object.keys(values).map((name) => [name, pageState.values[name]])));
  setValues(values);
}

/** Take a step of "undo" or "redo". */
export function travel(direction) {
  setValues(takeStep(direction, pageState.values));
}

async function showTab(name) {
  pageState.tab = name;
  for (const other of Object.keys(pageState.tabs)) {
    const { element } = await slotNamed(`refresh-${other}`);
    element.closest(".tab").toggleAttribute("data-open", other === pageState.tab);
  }
  document.body.dataset.tab = name;
  document.body.dataset.uses = pageState.tabs[name].uses.join(" ");
  setSlot("tab", name);
}

export async function openTab(name) {
  await pageOpened.promise;
  if (name === pageState.tab) return;
  if (TABS_WITH_A_TRACE.includes(name)) noteTraceTab(name);
  setAddressParameter("tab", name);
  await showTab(name);
  refreshOpenTab();
  tellListeners();
}

function noteTraceTab(name) {
  setSlot("last-trace-tab", name);
  retain("sessionStorage", "trace tab", name);
}

/** Ask the server for the workspace at an address. It is null if there is none. */
async function fetchWorkspace(address) {
  const answer = Promise.withResolvers();
  await watchSlot("opened", answer.resolve);
  sendSlot("opening", JSON.stringify({ address, unsaved: unsavedValues(address) }));
  const opened = JSON.parse(await answer.promise);
  return opened.revision === null ? null : opened;
}

function runPrimaryAction(event) {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  // After the editors have reported what was typed last.
  setTimeout(() => document.querySelector(".tab[data-open] .wb-primary").click());
}

/** Open the workspace that the page's address names, or else begin a new one. */
export async function startPage(firstTab) {
  const { defaults, tabs } = JSON.parse((await slotNamed("setup")).props.value);
  Object.assign(pageState, { values: defaults, tabs });
  await setSlot("visitor", visitor);
  const address = addressParameter("w");
  const opened = address && (await fetchWorkspace(address));
  beginSaving(opened ? opened.stored : defaults, opened ? opened.revision : 0);
  if (opened) {
    await setValues(opened.shown);
    noteTraceTab(recall("sessionStorage", "trace tab") ?? "Trace");
  } else {
    setAddressParameter("w", null);
  }

  const askedTab = addressParameter("tab");
  await showTab(Object.hasOwn(tabs, askedTab) ? askedTab : firstTab);
  refreshOpenTab();
  watchSlot("tab", openTab);
  watchMessages("undo-step", pushStep);
  addEventListener("keydown", runPrimaryAction);
  setInterval(() => {
    if (pageState.tabs[pageState.tab].polls && !document.hidden) refreshOpenTab();
  }, POLL_MS);
  pageOpened.resolve();
}
