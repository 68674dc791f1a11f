// The left and right arrow keys step the parser debugger on screen, without a click on it first.

// These have their own use for the arrow keys.
const ARROW_KEY_OWNERS = "textarea, select, input, [contenteditable], [role=separator], .wb-pane";

// A tab that was clicked keeps the focus, but only one that was tabbed to should keep the keys.
let clickedTab = null;

function stepOnScreen(event) {
  const hasModifier = event.ctrlKey || event.altKey || event.metaKey || event.shiftKey;
  if (hasModifier || event.defaultPrevented || !/^Arrow(Left|Right)$/.test(event.key)) return;
  if (event.target.closest?.(ARROW_KEY_OWNERS)) return;
  for (const stepper of document.querySelectorAll(".wb-stepper")) {
    const { top, bottom, height } = stepper.getBoundingClientRect();
    if (!height || bottom < 0 || top > innerHeight) continue;
    event.preventDefault();
    event.stopPropagation();
    stepper.dispatchEvent(new KeyboardEvent("keydown", { key: event.key }));
    return;
  }
}

function rememberClickedTab(event) {
  clickedTab = event.target.closest?.("[role=tab]");
}

function stepFromClickedTab(event) {
  if (event.key === "Tab") clickedTab = null;
  if (event.target === clickedTab) stepOnScreen(event);
}

/** Listen to the whole page. To do so again changes nothing. */
export function listenForIdleArrows() {
  addEventListener("keydown", stepOnScreen);
  addEventListener("keydown", stepFromClickedTab, { capture: true });
  addEventListener("pointerdown", rememberClickedTab, { capture: true });
}
