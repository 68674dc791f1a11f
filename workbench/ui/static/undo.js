// Undo and Redo, for what a button, an example or a file replaces. The browser undoes typing.
//
// A step holds the earlier values of some fields, by their names.

import { addressParameter, recall, retain } from "./storage.js";

const MOST_UNDO_STEPS = 20;

const steps = { undo: [], redo: [] };
let onStepsChange = () => {};

const stepsBeforeReload = recall("sessionStorage", "steps");
if (stepsBeforeReload?.address && stepsBeforeReload.address === addressParameter("w")) {
  Object.assign(steps, stepsBeforeReload.steps);
}
addEventListener("pagehide", () => {
  retain("sessionStorage", "steps", { address: addressParameter("w"), steps });
});

/** Call `listener({ undo, redo })` with the two lists of steps, now and after every change. */
export function watchSteps(listener) {
  onStepsChange = () => listener(steps);
  onStepsChange();
}

/** Keep the values that a change has just replaced. */
export function pushStep(step) {
  steps.undo = [...steps.undo, step].slice(-MOST_UNDO_STEPS);
  steps.redo = [];
  onStepsChange();
}

/** The values that "undo" or "redo" brings back. The `current` ones become the way back. */
export function takeStep(direction, current) {
  const step = steps[direction].pop() ?? {};
  const wayBack = Object.fromEntries(Object.keys(step).map((name) => [name, current[name]]));
  steps[direction === "undo" ? "redo" : "undo"].push(wayBack);
  onStepsChange();
  return step;
}
