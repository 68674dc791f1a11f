// A format's state machine: the states in a row, with forward arcs above and the others below.

import { fill, h } from "./dom.js";

// In the diagram's own units, which are pixels at its full size.
const STATE_SPACING = 132;
const STATE_WIDTH = 116;
const STATE_HEIGHT = 38;
const ARC_RISE_PER_STATE = 17;

/** How far an arc rises from the row, if it goes `distance` states to the right. */
function arcRise(distance) {
  return 12 + ARC_RISE_PER_STATE * Math.abs(distance);
}

/** One arc for each pair of states that has edges, with the labels of them all. */
function mergeEdges(edges, stateNames) {
  const arcs = new Map();
  for (const [source, label, target] of edges) {
    const key = `${source}\n${target}`;
    if (!arcs.has(key)) {
      const distance = stateNames.indexOf(target) - stateNames.indexOf(source);
      arcs.set(key, { source, target, distance, labels: [] });
    }
    arcs.get(key).labels.push(label);
  }
  return [...arcs.values()];
}

/** "taken" for an arc that a step followed, "open" for one out of the current state, else null. */
function arcHighlight(arc, currentState, transitions) {
  const isTaken = transitions.some(
    ({ source, target }) => source === arc.source && target === arc.target,
  );
  if (isTaken) return "taken";
  return arc.source === currentState ? "open" : null;
}

/**
 * The diagram, as `{ node, show }`. `show(state, transitions)` draws it at one parser step.
 *
 * If there is an `onpick`, it gets the name of a state that is clicked.
 */
export function diagramView({ states, edges }, onpick) {
  const stateNames = Object.keys(states);
  const arcs = mergeEdges(edges, stateNames);
  const distances = arcs.map((arc) => arc.distance);
  const roomAbove = arcRise(Math.max(1, ...distances)) + 12;
  const roomBelow = arcRise(Math.min(-1, ...distances)) + 14;
  const width = stateNames.length * STATE_SPACING;
  const height = roomAbove + STATE_HEIGHT + roomBelow;
  const node = h("svg.diagram", {
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    style: `max-width:${width}px`,
  });

  function centreOf(state) {
    return stateNames.indexOf(state) * STATE_SPACING + STATE_SPACING / 2;
  }

  /** Where an arc leaves and lands. The ends are off centre, so that arcs in and out don't meet. */
  function arcEnds({ source, target, distance }) {
    if (distance === 0) return { startX: centreOf(source) + 12, endX: centreOf(source) - 12 };
    const inset = Math.sign(distance) * 14;
    return { startX: centreOf(source) + inset, endX: centreOf(target) - inset };
  }

  function drawArc(arc, highlight) {
    const isAbove = arc.distance > 0;
    const outward = isAbove ? -1 : 1;
    const baseY = isAbove ? roomAbove : roomAbove + STATE_HEIGHT;
    const rise = outward * arcRise(arc.distance);
    const { startX, endX } = arcEnds(arc);

    // A cubic curve reaches three quarters of the way to its control points.
    const controlY = baseY + rise * 1.33;
    const curve = `M${startX},${baseY} C${startX},${controlY} ${endX},${controlY} ${endX},${baseY}`;
    const barbY = baseY + outward * 7;
    const arrowhead = `M${endX - 4},${barbY} L${endX},${baseY} L${endX + 4},${barbY}`;

    const label = arc.labels.join(", ");
    const labelPosition = { x: (startX + endX) / 2, y: baseY + rise + (isAbove ? -3 : 11) };
    const tooltip = h("title", `${arc.source} → ${arc.target}: ${label}`);
    return h(
      "g.edge",
      { class: highlight },
      h("path", { d: `${curve} ${arrowhead}` }, tooltip),
      highlight && h("text", labelPosition, label),
    );
  }

  function drawState(state, isCurrent) {
    return h(
      "g.state",
      {
        class: [isCurrent && "lit", onpick && "pickable"],
        transform: `translate(${centreOf(state)},${roomAbove})`,
        onclick: () => onpick?.(state),
      },
      h("rect", { x: -STATE_WIDTH / 2, width: STATE_WIDTH, height: STATE_HEIGHT, rx: 8 }),
      h("text", { y: 16 }, state),
      h("text.meaning", { y: 30 }, `text: ${states[state]}`),
    );
  }

  function show(currentState, transitions) {
    // The highlighted arcs are drawn last, so that they lie on top.
    const plainArcs = [];
    const highlightedArcs = [];
    for (const arc of arcs) {
      const highlight = arcHighlight(arc, currentState, transitions);
      const layer = highlight ? highlightedArcs : plainArcs;
      layer.push(drawArc(arc, highlight));
    }
    const boxes = stateNames.map((state) => drawState(state, state === currentState));
    node.setAttribute("aria-label", `State diagram. The current state is ${currentState}.`);
    fill(node, plainArcs, highlightedArcs, boxes);
  }

  return { node, show };
}
