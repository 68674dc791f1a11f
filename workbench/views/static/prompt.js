// The request, the template and the prompt, with the selection linked among them.

import { card, codePoints, fill, floorIndex, h, plural, swatch, visible } from "./dom.js";
import { entriesOf, writeJson } from "./json.js";
import { rangesIn, textPane } from "./pane.js";
import { chosenKey, isWithin } from "./selection.js";

const LONGEST_VALUE = 2000;

// Answers "which characters, line and field does this selection mean?" for all panels.
export function sourceMap(prompt, tokens) {
  const spans = (prompt?.spans ?? []).map(([start, end, line, column, path, message, item]) => ({
    start,
    end,
    line,
    column,
    path,
    message,
    item,
  }));
  const spanAt = (offset) => spans[floorIndex(spans.length, (index) => spans[index].start, offset)];
  function resolve(selection) {
    const key = chosenKey(selection);
    const offset =
      key === "token"
        ? (tokens?.starts[selection.token] ?? selection.offset)
        : key === "offset"
          ? selection.offset
          : null;
    if (offset !== null && offset !== undefined) {
      const span = spanAt(offset);
      return {
        key,
        offset,
        span,
        line: span?.line,
        path: span?.path ?? span?.item,
        matches: (other) => other === span,
      };
    }
    const matches = (span) =>
      key === "path"
        ? isWithin(span.path ?? span.item, selection.path)
        : key === "line" && span.line === selection.line;
    const span = spans.find(matches);
    const line =
      key === "line"
        ? selection.line
        : key === "path"
          ? (selection.line ?? spans.find((each) => isWithin(each.path, selection.path))?.line ?? span?.line)
          : null;
    return { key, offset: span?.start, span, line, path: key === "path" ? selection.path : null, matches };
  }
  return { spans, spanAt, resolve, roles: prompt?.roles ?? [] };
}

export const roleClass = (role, path) =>
  !path ? "own" : ["user", "assistant", "tool"].includes(role) ? role : path.startsWith("tools") ? "tool" : "system";
export const roleLegend = () =>
  h(
    ".legend",
    ["system", "user", "assistant", "tool"].map((role) => swatch(role, role)),
    swatch("own", "template"),
    swatch("masked", "trained"),
  );

function jsonLines(value, path, indent, key, comma, lines) {
  const lead = "  ".repeat(indent) + (key === null ? "" : `${JSON.stringify(key)}: `);
  const entries = entriesOf(value);
  if (!entries.length) {
    const longest = /^data:[^,]*;base64,/.test(value) ? 40 : LONGEST_VALUE;
    const shown = typeof value === "string" && value.length > longest ? `${value.slice(0, longest)}…` : value;
    return lines.push([`${lead}${writeJson(shown)}${comma}\n`, path]);
  }
  const isList = Array.isArray(value);
  lines.push([`${lead}${isList ? "[" : "{"}\n`, path]);
  entries.forEach(([name, item], index) => {
    const inner = isList ? `${path}[${name}]` : path ? `${path}.${name}` : name;
    jsonLines(item, inner, indent + 1, isList ? null : name, index + 1 < entries.length ? "," : "", lines);
  });
  return lines.push([`${"  ".repeat(indent)}${isList ? "]" : "}"}${comma}\n`, path]);
}

function lineStarts(lines) {
  let offset = 0;
  return [0, ...lines.map((text) => (offset += codePoints(text).length))];
}

export function jsonPane(label, value, selection, map) {
  const lines = [];
  jsonLines(value, "", 0, null, "", lines);
  const [starts, chars] = [lineStarts(lines.map(([text]) => text)), codePoints(lines.map(([text]) => text).join(""))];
  let [path, current] = [null, -1];
  const pick = (index) => lines[index] && selection?.choose("path", { path: lines[(current = index)][1] });
  const view = textPane(chars, {
    label,
    onpick: pick,
    onmove: (delta) => pick(current + delta),
    paint(start, end) {
      const index = floorIndex(lines.length, (at) => starts[at], start);
      return h(
        "span.line",
        { "data-at": index, class: path && isWithin(lines[index][1], path) && "chosen" },
        chars.slice(start, end).replace("\n", ""),
      );
    },
  });
  selection?.watch((now) => {
    path = map.resolve(now).path;
    // Decoded arguments have paths below the string that the request holds.
    while (path && !lines.some(([, own]) => own === path))
      path = path.slice(0, Math.max(path.lastIndexOf("."), path.lastIndexOf("["), 0));
    view.show(path ? starts[lines.findIndex(([, own]) => own === path)] : null);
  });
  return view.node;
}

export function templateView(prompt, selection, map) {
  const lines = prompt.template_source.split("\n").map((line) => `${line}\n`);
  const [starts, chars, ran] = [lineStarts(lines), codePoints(lines.join("")), new Set(prompt.lines_run)];
  const skipped = new Set(prompt.branches.filter((branch) => !branch.ran).map((branch) => branch.line));
  let chosen = {};
  const pick = (line) => line >= 1 && line <= lines.length && selection.choose("line", { line });
  const exactly = () =>
    chosen.span && chosen.key !== "line" && chosen.span.line === chosen.line
      ? starts[chosen.line - 1] + chosen.span.column - 1
      : null;
  const view = textPane(chars, {
    label: "Template source",
    gutter: 5,
    onpick: pick,
    onmove: (delta) => pick((chosen.line ?? 0) + delta),
    paint(start, end) {
      const line = floorIndex(lines.length, (at) => starts[at], start) + 1;
      const [at, text] = [exactly(), (a, b) => visible(chars.slice(a, b).replace("\n", ""), false)];
      const body =
        at !== null && at >= start && at < end
          ? [text(start, at), h("mark", text(at, at + 1)), text(at + 1, end)]
          : text(start, end);
      const gutter = h(
        "span.gutter",
        { class: ran.has(line) && "ran", title: skipped.has(line) ? "A branch here did not run" : null },
        start === starts[line - 1] ? `${skipped.has(line) ? "○" : ""}${line}` : "",
      );
      return h(
        "span.line",
        { "data-at": line, class: [chosen.line === line && "chosen", !ran.has(line) && "idle"] },
        gutter,
        body,
      );
    },
  });
  selection.watch((now) => view.show((chosen = map.resolve(now)).line ? (exactly() ?? starts[chosen.line - 1]) : null));
  const taken = prompt.branches.filter((branch) => branch.ran).length;
  return card(
    "Template",
    `${prompt.template_name} · ${taken} of ${prompt.branches.length} branches ran${skipped.size ? "; a ring marks the rest" : ""}`,
    view.node,
  );
}

export function promptView(prompt, selection, map, rows) {
  const [chars, { spans }, masks] = [codePoints(prompt.text), map, prompt.assistant_spans];
  const detail = h(".detail", { "aria-live": "polite" });
  let chosen = { matches: () => false };
  const pick = (span) => span && selection.choose("offset", { offset: span.start, line: span.line, path: span.path });

  // A span may be partly in the mask.
  function pieces(start, end) {
    const range = masks[floorIndex(masks.length, (at) => masks[at][0], end - 1)] ?? [0, 0];
    const [a, b] = [Math.max(range[0], start), Math.min(range[1], end)];
    if (a >= b) return [visible(chars.slice(start, end), false)];
    return [
      start < a ? pieces(start, a) : null,
      h("span.masked", visible(chars.slice(a, b), false)),
      visible(chars.slice(b, end), false),
    ];
  }

  const view = textPane(chars, {
    label: "Prompt text",
    rows,
    onpick: (index) => pick(spans[index]),
    onmove: (delta) => pick(spans[spans.indexOf(chosen.span) + delta]),
    paint: (start, end) =>
      [
        ...rangesIn(
          spans.length,
          (at) => spans[at].start,
          (at) => spans[at].end,
          start,
          end,
        ),
      ].map(([index, a, b]) => {
        const span = spans[index];
        const title = `${span.path ?? "template text"} · line ${span.line}, column ${span.column}`;
        return h(
          "span.piece",
          {
            "data-at": index,
            title,
            class: [roleClass(map.roles[span.message], span.path), chosen.matches(span) && "chosen"],
          },
          pieces(a, b),
        );
      }),
  });
  selection.watch((now) => {
    chosen = map.resolve(now);
    const { span, key } = chosen;
    const origin =
      span &&
      `${span.path ?? "The template's own text"} · written at line ${span.line}, column ${span.column} · characters ${span.start}–${span.end}`;
    const nothing = { line: `Line ${now.line} wrote nothing.`, path: `${now.path} is not in the prompt.` }[key];
    fill(detail, origin ?? nothing ?? "Click any text to see where it came from.");
    view.show(chosen.offset);
  });
  const note = `${plural(chars.length, "character")}${masks.length ? ` · mask from ${prompt.mask_method === "inferred" ? "the source map (inferred)" : prompt.mask_method}` : ""}`;
  return card("Prompt", note, view.node, detail, roleLegend());
}
