// Storing the workspace on the server as it changes.
//
// What the server does not have yet is in the browser tab's own storage, so that a reload loses
// nothing even while the server is down.

import { addressParameter, randomId, recall, retain, setAddressParameter } from "./storage.js";

const SAVE_PAUSE_MS = 800;
const RETRY_MS = 2000;
const MOST_RECENT = 8;
const KEEPALIVE_CHARS = 16_000; // A browser sends at most 64 kB for a page that has gone.

/** The secret by which the server knows this browser's workspaces and runs from others'. */
export const visitor = recall("localStorage", "visitor") ?? randomId();
retain("localStorage", "visitor", visitor);

const saving = {
  revision: 0,
  stored: null,
  latest: null,
  isSending: false,
  isAtRisk: false,
  timer: null,
  onState: () => {},
};

/** What this tab could not store at an address before it was reloaded, or null. */
export function unsavedValues(address) {
  return recall("sessionStorage", `unsaved ${address}`);
}

/** The workspaces that this browser changed last, each as `{ address, model, time }`. */
export function recentWorkspaces() {
  return recall("localStorage", "recent") ?? [];
}

/** Call `listener(text, problem)` with the state of saving. `problem` is null while all is well. */
export function watchSaving(listener) {
  saving.onState = listener;
}

/** Begin from the values that the server has under this revision. */
export function beginSaving(stored, revision) {
  Object.assign(saving, { stored, latest: stored, revision });
  if (revision) saving.onState("Saved", null);
}

function hasUnsaved() {
  return Object.keys(saving.latest).some((name) => saving.latest[name] !== saving.stored[name]);
}

/** Take the workspace's new values. Its first change gives it an address. */
export function saveSoon(values) {
  saving.latest = values;
  if (hasUnsaved() && !addressParameter("w")) setAddressParameter("w", randomId());
  noteUnsaved();
  clearTimeout(saving.timer);
  saving.timer = setTimeout(saveNow, SAVE_PAUSE_MS);
}

/** Keep a field's text at once. Gradio reports it a moment later, too late for a quick reload. */
export function keepTyped(name, text) {
  if (saving.latest) saveSoon({ ...saving.latest, [name]: text });
}

/** Give the workspace an address now, and store it there. */
export function saveAtAnAddress() {
  if (addressParameter("w")) return;
  saving.stored = {};
  saveSoon(saving.latest);
  saveNow();
}

function noteUnsaved() {
  const unsaved = hasUnsaved() ? saving.latest : null;
  const isKept = retain("sessionStorage", `unsaved ${addressParameter("w")}`, unsaved);
  saving.isAtRisk = !isKept && unsaved !== null;
  if (addressParameter("w")) saving.onState(unsaved ? "Saving…" : "Saved", null);
}

function noteRecent(address) {
  const others = recentWorkspaces().filter((recent) => recent.address !== address);
  const newest = { address, model: saving.stored.model, time: Date.now() };
  retain("localStorage", "recent", [newest, ...others].slice(0, MOST_RECENT));
}

async function sendValues(address, values) {
  const body = JSON.stringify({ visitor, revision: saving.revision, values });
  const options = { method: "PUT", body, keepalive: body.length < KEEPALIVE_CHARS };
  const response = await fetch(`${location.origin}/app/workspaces/${address}`, options).catch(
    () => {
      throw new Error("The app does not answer. This tab keeps your work until it does.");
    },
  );
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

async function saveNow() {
  if (saving.isSending || !saving.latest || !hasUnsaved()) return;
  const values = saving.latest;
  const address = addressParameter("w");
  saving.isSending = true;
  try {
    const answer = await sendValues(address, values);
    Object.assign(saving, { stored: values, revision: answer.revision });
    // The server gives a new address to changes that would overwrite someone else's.
    retain("sessionStorage", `unsaved ${address}`, null);
    setAddressParameter("w", answer.address);
    noteRecent(answer.address);
    saveSoon(saving.latest);
  } catch (error) {
    saving.isAtRisk = true;
    saving.onState("Not saved", error.message);
    clearTimeout(saving.timer);
    saving.timer = setTimeout(saveNow, RETRY_MS);
  } finally {
    saving.isSending = false;
  }
}

addEventListener("pagehide", saveNow);
addEventListener("beforeunload", (event) => {
  if (saving.isAtRisk) event.preventDefault();
});
