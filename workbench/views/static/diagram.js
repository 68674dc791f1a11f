// A format's state machine: the states in a row, with forward edges above and backward edges below.

import { fill, h } from "./dom.js";

const [PITCH, NODE_WIDTH, NODE_HEIGHT, ARC] = [132, 116, 38, 17];

export function diagramView({ states, edges }) {
  const names = Object.keys(states);
  const grouped = new Map();
  for (const [from, label, to] of edges) {
    const key = `${from}\n${to}`;
    grouped.set(key, {
      from,
      to,
      span: names.indexOf(to) - names.indexOf(from),
      labels: [...(grouped.get(key)?.labels ?? []), label],
    });
  }
  const arcs = [...grouped.values()];
  const rise = (span) => 12 + ARC * Math.abs(span);
  const top = rise(Math.max(1, ...arcs.map((arc) => arc.span))) + 12;
  const height = top + NODE_HEIGHT + rise(Math.min(-1, ...arcs.map((arc) => arc.span))) + 14;
  const centre = (name) => names.indexOf(name) * PITCH + PITCH / 2;
  const node = h("svg.diagram", {
    viewBox: `0 0 ${names.length * PITCH} ${height}`,
    role: "img",
    style: `max-width:${names.length * PITCH}px`,
  });

  function arc({ from, to, span, labels }, kind) {
    const side = span > 0 ? -1 : 1;
    const y = span > 0 ? top : top + NODE_HEIGHT;
    const [x1, x2] = span ? [centre(from) - side * 14, centre(to) + side * 14] : [centre(from) + 12, centre(from) - 12];
    const peak = y + side * rise(span) * 1.33;
    const head = `M${x2 - 4},${y + side * 7} L${x2},${y} L${x2 + 4},${y + side * 7}`;
    return h(
      "g.edge",
      { class: kind },
      h(
        "path",
        { d: `M${x1},${y} C${x1},${peak} ${x2},${peak} ${x2},${y} ${head}` },
        h("title", `${from} → ${to}: ${labels.join(", ")}`),
      ),
      kind && h("text", { x: (x1 + x2) / 2, y: y + side * rise(span) + (span > 0 ? -3 : 11) }, labels.join(", ")),
    );
  }

  function show(current, transitions) {
    const kindOf = (each) =>
      transitions.some((move) => move.source === each.from && move.target === each.to)
        ? "taken"
        : each.from === current && "open";
    const box = (name) =>
      h(
        "g.state",
        { class: name === current && "lit", transform: `translate(${centre(name)},${top})` },
        h("rect", { x: -NODE_WIDTH / 2, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 8 }),
        h("text", { y: 16 }, name),
        h("text.meaning", { y: 30 }, `text: ${states[name]}`),
      );
    node.setAttribute("aria-label", `State diagram. The current state is ${current}.`);
    fill(
      node,
      arcs.filter((each) => !kindOf(each)).map((each) => arc(each)),
      arcs.filter(kindOf).map((each) => arc(each, kindOf(each))),
      names.map(box),
    );
  }
  return { node, show };
}
