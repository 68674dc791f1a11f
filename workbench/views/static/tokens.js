import { bars, button, card, fill, floorIndex, h, number, plural, table, visible } from "./dom.js";
import { columnsOf, pane } from "./pane.js";
import { roleClass } from "./prompt.js";

const MOST_COUNTS = 12;

export const textColumns = (text) => Array.from(text).reduce((sum, char) => sum + columnsOf(char), 0);

export function tokensView(tokens, selection, map, rows) {
  const { ids, starts, mask, origins } = tokens;
  const [special, straddling, partial] = [tokens.special_ids, tokens.straddling, tokens.partial].map(
    (list) => new Set(list),
  );
  const texts = new Map(
    Object.entries(tokens.texts).map(([id, text]) => [
      Number(id),
      { shown: visible(text) || "∅", width: textColumns(text) + 0.6, breaks: text.endsWith("\n") },
    ]),
  );
  const originOf = (index) => origins[tokens.origin[index]];
  const detail = h(".detail", { "aria-live": "polite" });
  let [current, isRelated] = [null, () => false];

  function pick(index) {
    if (index >= 0 && index < ids.length)
      selection.choose("token", {
        token: index,
        offset: starts[index],
        line: originOf(index)[0],
        path: originOf(index)[1],
      });
  }

  function chip(index) {
    const [, path, , role] = originOf(index);
    const marks = [
      special.has(ids[index]) && "special",
      mask[index] && "masked",
      (partial.has(index) || straddling.has(index)) && "odd",
    ];
    const state = index === current ? "chosen" : isRelated(index) && "related";
    return h(
      "span.token",
      { "data-at": index, title: `token ${index} · id ${ids[index]}`, class: [roleClass(role, path), ...marks, state] },
      texts.get(ids[index]).shown,
    );
  }

  function describe(index) {
    const [line, path, message, role] = originOf(index);
    return [
      `Token ${index}`,
      `id ${ids[index]}`,
      `bytes ${tokens.spellings[ids[index]].replace(/(..)(?=.)/g, "$1 ")}`,
      special.has(ids[index]) && "special",
      role && `${role}, message ${message}`,
      path,
      line && `line ${line}`,
      tokens.mask_method && (mask[index] ? "trained" : "not trained"),
      partial.has(index) && "holds part of a character",
      straddling.has(index) && "mixes two origins",
    ]
      .filter(Boolean)
      .join(" · ");
  }

  const view = pane({
    label: "Tokens",
    rows,
    count: ids.length,
    onpick: pick,
    width: (index) => texts.get(ids[index]).width,
    breaksAfter: (index) => texts.get(ids[index]).breaks,
    paint: (start, end) => Array.from({ length: end - start }, (_, at) => chip(start + at)),
    onmove: (delta) => pick((current ?? -1) + delta),
  });
  selection.watch((now) => {
    const { key, offset, matches } = map.resolve(now);
    const byOrigin = { line: ([line]) => line === now.line, path: ([, path]) => path === now.path }[key];
    isRelated = (index) =>
      map.spans.length ? matches(map.spanAt(starts[index])) : Boolean(byOrigin?.(originOf(index)));
    const first =
      key === "token"
        ? now.token
        : offset === null || offset === undefined
          ? null
          : floorIndex(ids.length, (at) => starts[at], offset);
    current = (key === "token" || key === "offset") && first < ids.length ? first : null;
    fill(
      detail,
      current === null
        ? "Click a token, or use the arrow keys. Bold is special; dashed splits a character or mixes origins."
        : describe(current),
    );
    view.show(first);
  });
  const share = tokens.context_length
    ? ` of ${number(tokens.context_length)} (${number((100 * ids.length) / tokens.context_length)}%)`
    : "";
  return card("Tokens", `${number(ids.length)}${share} · ${tokens.tokenizer}`, view.node, detail);
}

export function countsView(tokens) {
  const counts = Object.entries(tokens.counts);
  if (counts.length < 2) return null;
  const largest = new Set([...counts].sort((a, b) => b[1] - a[1]).slice(0, MOST_COUNTS));
  const rest = counts.filter((entry) => !largest.has(entry));
  const rows = [
    ...counts.filter((entry) => largest.has(entry)),
    ...(rest.length ? [[`${rest.length} others`, rest.reduce((sum, [, count]) => sum + count, 0)]] : []),
  ];
  return card("Where the tokens go", null, bars(rows, "", { stacked: true }));
}

const chips = (pieces, kind) => pieces.map((text) => h("span.token", { class: kind }, visible(text)));

export function prefixView(data) {
  const facts = [[data.cached_tokens, data.shared_tokens, data.lost_tokens, data.lost_blocks, data.line ?? "–"]];
  const row = (label, pieces, kind) =>
    h(".wrap", h("span.label", label), chips(data.context, "own"), chips(pieces, kind));
  return card(
    "Prefix cache",
    data.lost_tokens
      ? `first difference at token ${data.first_difference}`
      : "the next prompt begins with all that was cached",
    table(["Cached tokens", "Reused", "Lost", `Blocks of ${data.block_size} lost`, "Template line"], facts),
    row("Cached", data.before, "removed"),
    row("Next prompt", data.after, data.lost_tokens ? "added" : "own"),
  );
}

export function diffView({ left, right, changes, same_text: sameText }) {
  let current = -1;
  const status = h("span.note");
  const sides = [
    [left, "left", "removed"],
    [right, "right", "added"],
  ].map(([side, name, kind]) => {
    const changeAt = (index) => {
      const at = floorIndex(changes.length, (each) => changes[each][name][0], index);
      return changes[at] && index >= changes[at][name][0] && index < changes[at][name][1] ? at : null;
    };
    const chip = (index, change = changeAt(index)) =>
      h(
        "span.token",
        {
          "data-at": change,
          class: [change === null ? "own" : kind, change === current && "chosen"],
          title: [side.ids && `id ${side.ids[index]}`, side.lines[index] && `line ${side.lines[index]}`]
            .filter(Boolean)
            .join(" · "),
        },
        visible(side.pieces[index]),
      );
    const view = pane({
      label: `${name} side`,
      rows: 20,
      count: side.pieces.length,
      onpick: go,
      onmove: (delta) => go(current + delta),
      width: (index) => textColumns(side.pieces[index]) + 0.6,
      breaksAfter: (index) => side.pieces[index].endsWith("\n"),
      paint: (start, end) => Array.from({ length: end - start }, (_, at) => chip(start + at)),
    });
    return { view, name, node: card(side.name, plural(side.pieces.length, side.ids ? "token" : "piece"), view.node) };
  });
  function go(index) {
    if (!changes[index]) return;
    current = index;
    const lines = [
      [left, "left"],
      [right, "right"],
    ].map(([side, name]) => side.lines[changes[index][name][0]] ?? "–");
    fill(status, `Difference ${index + 1} of ${changes.length} · template line ${lines.join(" against ")}`);
    sides.forEach(({ view, name }) => view.show(changes[index][name][0]));
  }
  const step = (label, delta) => button(label, () => go(current + delta));
  const summary = changes.length
    ? `${plural(changes.length, "difference")}${sameText ? ", though the text is the same" : ""}`
    : "No difference";
  go(0);
  return [
    h(".controls", h("b", summary), changes.length > 0 && [step("Previous", -1), step("Next", 1)], status),
    h(
      ".grid",
      sides.map((side) => side.node),
    ),
  ];
}
