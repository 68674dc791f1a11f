// An editable template. The textarea lies over a copy of its lines, which carries the numbers and the highlight.

import { card, fill, h } from "./dom.js";

const EDIT_PAUSE_MS = 60;

export function templateEditor(act) {
  const [mirror, area] = [
    h(".mirror", { "aria-hidden": "true" }),
    h("textarea", { spellcheck: "false", "aria-label": "Template editor" }),
  ];
  const scroller = h(".editor", h(".layers", mirror, area));
  let [revision, timer, chosen, ran, selection] = [null, null, null, null, null];

  const draw = () =>
    fill(
      mirror,
      area.value
        .split("\n")
        .map((text, index) =>
          h("div", { class: [index + 1 === chosen && "chosen", ran?.has(index + 1) && "ran"] }, text || " "),
        ),
    );
  const pick = () => selection?.choose("line", { line: area.value.slice(0, area.selectionStart).split("\n").length });
  area.addEventListener("input", () => {
    draw();
    clearTimeout(timer);
    timer = setTimeout(() => act("edit", area.value), EDIT_PAUSE_MS);
  });
  area.addEventListener("click", pick);
  area.addEventListener("keyup", (event) => ["ArrowUp", "ArrowDown"].includes(event.key) && pick());

  // The text is replaced only for a new revision, so that a slow answer never undoes typing.
  function update(source, newRevision, prompt, store, map) {
    if (newRevision !== null && newRevision !== revision) [revision, area.value] = [newRevision, source];
    [ran, selection] = [new Set(prompt?.lines_run), store];
    store.watch((now) => {
      chosen = map.resolve(now).line;
      draw();
      const row = mirror.children[chosen - 1];
      if (row && document.activeElement !== area) scroller.scrollTop = row.offsetTop - scroller.clientHeight / 3;
    });
  }
  return { node: card("Template", "edit it: the prompt follows, and every tab uses it", scroller), update };
}
