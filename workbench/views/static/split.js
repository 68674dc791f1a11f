// A separator by which the user resizes a pane of a flex row or column.

import { h } from "./dom.js";

const GRIP_STEP_PIXELS = 24;
const SMALLEST_PANE_PIXELS = 80;
const GRIP_AXES = {
  x: { size: "width", pointer: "clientX", keys: { ArrowLeft: -1, ArrowRight: 1 } },
  y: { size: "height", pointer: "clientY", keys: { ArrowUp: -1, ArrowDown: 1 } },
};

/**
 * A separator that resizes `target` when it is dragged, or with the arrow keys.
 *
 * `axis` is "x" in a row and "y" in a column, and `side` says whether the target lies "before" or
 * "after" the separator. A double click gives the target its own size again.
 */
export function grip(target, { axis = "x", side = "before", label = "Resize" } = {}) {
  const { size, pointer, keys } = GRIP_AXES[axis];
  const direction = side === "before" ? 1 : -1;
  const sizeOf = (element) => element.getBoundingClientRect()[size];

  // The size is a share of the parent's, so that it still fits when the window shrinks.
  function resize(pixels) {
    const room = sizeOf(target.parentElement);
    const kept = Math.min(Math.max(pixels, SMALLEST_PANE_PIXELS), room - SMALLEST_PANE_PIXELS);
    const percent = (100 * kept) / room;
    target.style.setProperty("flex", `0 0 ${percent}%`, "important");
    node.setAttribute("aria-valuenow", Math.round(percent));
  }

  function startDrag(start) {
    const startPixels = sizeOf(target);
    start.preventDefault();
    node.setPointerCapture(start.pointerId);
    node.onpointermove = (move) => {
      resize(startPixels + direction * (move[pointer] - start[pointer]));
    };
  }

  function endDrag() {
    node.onpointermove = null;
  }

  function step(event) {
    if (!keys[event.key]) return;
    event.preventDefault();
    resize(sizeOf(target) + direction * keys[event.key] * GRIP_STEP_PIXELS);
  }

  const node = h(".grip", {
    class: `grip-${axis}`,
    role: "separator",
    tabindex: 0,
    "aria-label": label,
    "aria-orientation": axis === "x" ? "vertical" : "horizontal",
    onpointerdown: startDrag,
    onlostpointercapture: endDrag,
    onkeydown: step,
    ondblclick: () => target.style.removeProperty("flex"),
  });
  return node;
}
