// The parser debugger, and the views of the replay check and of a comparison with another parser.

import { diagramView } from "./diagram.js";
import { button, card, codePoints, fill, floorIndex, h, number, plural, swatch, table, visible } from "./dom.js";
import { rangesIn, textPane } from "./pane.js";

const KINDS = ["reasoning", "content", "name", "arguments", "marker", "discarded"];
const [TAIL_CHARS, PLAY_MS, MOST_ROWS] = [3000, 140, 400];

function assembled(deltas) {
  const message = { reasoning: "", content: "", tool_calls: [] };
  for (const delta of deltas) {
    message.reasoning += delta.reasoning ?? "";
    message.content += delta.content ?? "";
    for (const { index, id, function: piece } of delta.tool_calls ?? []) {
      const call = (message.tool_calls[index] ??= { id: "", function: { name: "", arguments: "" } });
      call.id += id ?? "";
      call.function.name += piece?.name ?? "";
      call.function.arguments += piece?.arguments ?? "";
    }
  }
  return message;
}

export function messageView(message) {
  const tail = (text) => (text.length > TAIL_CHARS ? `…${text.slice(-TAIL_CHARS)}` : text);
  const field = (kind, label, text) => h(".field", swatch(kind, label), h("pre", tail(text)));
  const parts = [
    message.reasoning ? field("reasoning", "reasoning", message.reasoning) : null,
    message.content ? field("content", "content", message.content) : null,
    ...(message.tool_calls ?? [])
      .filter(Boolean)
      .slice(-50)
      .map((call) => field("name", call.function.name, call.function.arguments)),
  ];
  return h(".message", parts.some(Boolean) ? parts : h("span.note", "Nothing yet."));
}

function deltaText(delta) {
  const calls = (delta.tool_calls ?? []).map(
    ({ index, function: piece }) =>
      `call ${index}${piece?.name ? ` ${piece.name}` : ""} ${JSON.stringify(piece?.arguments ?? "")}`,
  );
  const texts = ["reasoning", "content"]
    .filter((name) => delta[name])
    .map((name) => `${name} ${JSON.stringify(delta[name])}`);
  return [...texts, ...calls].join(", ").slice(0, 400);
}

export function parserView(parse, selection) {
  const [chars, { segments }, diagram] = [codePoints(parse.text), parse, diagramView(parse.diagram)];
  const steps = parse.steps.map(([start, before, after, held, ids, deltas, transitions = [], events = []]) => ({
    start,
    before,
    after,
    held,
    ids,
    deltas,
    transitions,
    events,
  }));
  const [last, endOf] = [steps.length - 1, (index) => steps[index + 1]?.start ?? chars.length];
  const stepAt = (offset) => floorIndex(last, (index) => steps[index].start, offset);
  const withFindings = new Set(
    parse.findings.filter((each) => each.offset !== null).map((each) => stepAt(each.offset)),
  );
  let [current, timer] = [last, null];

  const go = (index) => selection.choose("step", { step: Math.min(Math.max(index, 0), last) });
  function seek(test) {
    const next = steps.findIndex((step, index) => index > current && test(step, index));
    go(next >= 0 ? next : steps.findIndex(test));
  }
  function play() {
    timer = timer
      ? clearInterval(timer)
      : setInterval(() => (current >= last || !root.isConnected ? play() : go(current + 1)), PLAY_MS);
    if (timer && current >= last) go(0);
    fill(playing, timer ? "Pause" : "Play");
  }

  const output = textPane(chars, {
    label: "Model output",
    rows: 10,
    onpick: (offset) => go(stepAt(offset)),
    paint: (start, end) =>
      [
        ...rangesIn(
          segments.length,
          (at) => segments[at][0],
          (at) => segments[at][1],
          start,
          end,
        ),
      ].map(([segment, a, b]) =>
        [...rangesIn(steps.length, (at) => steps[at].start, endOf, a, b)]
          .filter(([, from, to]) => from < to)
          .map(([step, from, to]) =>
            h(
              "span.piece",
              {
                "data-at": from,
                title: `${segments[segment][2]} · step ${step}`,
                class: [segments[segment][2], step === current && "chosen", step > current && "future"],
              },
              visible(chars.slice(from, to), false),
            ),
          ),
      ),
  });
  const [detail, client, position, playing] = [h("dl.step"), h("div"), h("span.note"), button("Play", play)];
  const scrubber = h("input", {
    type: "range",
    min: 0,
    max: last,
    "aria-label": "Step",
    oninput: (event) => go(Number(event.target.value)),
  });

  function show() {
    const step = steps[current];
    const move = ({ marker, source, target }) =>
      `${marker ? visible(parse.diagram.markers[marker] ?? marker) : "text"}: ${target ? `${source} → ${target}` : `no transition from ${source}`}`;
    const rows = {
      Chunk:
        current === last
          ? "(end of output)"
          : visible(chars.slice(step.start, Math.min(endOf(current), step.start + 400))) || "(no text yet)",
      Ids: step.ids?.join(" ").slice(0, 200),
      State: step.before === step.after ? step.after : `${step.before} → ${step.after}`,
      Matched: step.transitions.slice(0, 8).map(move).join("\n"),
      "Held back": visible(step.held),
      Events: step.events.slice(0, 8).join(", "),
      Sent: step.deltas.slice(0, 8).map(deltaText).join("\n"),
    };
    fill(
      detail,
      Object.entries(rows).map(([name, value]) => [h("dt", name), h("dd", value || "–")]),
    );
    fill(client, messageView(assembled(steps.slice(0, current + 1).flatMap((each) => each.deltas))));
    fill(position, `Step ${number(current)} of ${number(last)}`);
    scrubber.value = current;
    diagram.show(step.after, step.transitions);
    output.show(Math.min(step.start, chars.length - 1));
  }

  const controls = h(
    ".controls",
    button("Start", () => go(0)),
    button("‹", () => go(current - 1), { "aria-label": "Previous step" }),
    playing,
    button("›", () => go(current + 1), { "aria-label": "Next step" }),
    button("Next transition", () => seek((step) => step.transitions.length > 0), {
      disabled: !steps.some((step) => step.transitions.length),
    }),
    button("Next finding", () => seek((_, index) => withFindings.has(index)), { disabled: !withFindings.size }),
    scrubber,
    position,
  );
  const root = card(
    "Parser",
    `format ${parse.format}${parse.thinking === null ? "" : ` · thinking ${parse.thinking ? "on" : "off"}`} · ← → to step`,
    controls,
    diagram.node,
    output.node,
    h(
      ".legend",
      KINDS.map((kind) => swatch(kind, kind)),
    ),
    h(".grid", h("div", h("h4", "This step"), detail), h("div", h("h4", "The client's message so far"), client)),
  );
  root.addEventListener("keydown", (event) => {
    const target = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: last }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    go(target);
  });
  selection.watch((now) => {
    const wanted = now.step ?? now.generated ?? (now.output_offset === undefined ? current : stepAt(now.output_offset));
    current = Math.min(Math.max(wanted, 0), last);
    show();
  });
  return root;
}

export function checkView(check) {
  const counterexample = (each, index) =>
    card(
      `Minimal case ${index + 1}`,
      `found by: ${each.chunking}`,
      h("p", each.description),
      h(
        ".wrap",
        each.chunks.map((text, at) =>
          h("span.token", { class: each.culprits.includes(at) ? "removed" : "own" }, visible(text) || "∅"),
        ),
      ),
      h(
        ".grid",
        h("div", h("h4", "At one token a chunk"), messageView(each.expected)),
        h("div", h("h4", "Cut like this"), each.raised ? h("pre", each.raised) : messageView(each.found)),
      ),
    );
  const total = Object.values(check.runs).reduce((sum, count) => sum + count, 0);
  return [
    card(
      "Replay check",
      `${check.parser} · format ${check.format}`,
      check.findings.length ? null : h(".clean", `✓ The same message under all ${plural(total, "chunking")}`),
      table(
        ["Chunking", "Runs", "Differed"],
        Object.entries(check.runs).map(([kind, runs]) => [kind, runs, check.failures[kind] ?? 0]),
      ),
    ),
    check.counterexamples.map(counterexample),
    check.spelled_out &&
      card(
        "If the markers were spelled in ordinary tokens",
        "not part of the check: this should differ",
        messageView(check.spelled_out),
      ),
  ];
}

export function comparisonView(data) {
  const first = Math.max((data.first_divergence ?? 0) - 30, 0);
  const shown = data.rows.slice(first, first + MOST_ROWS);
  const cells = (row, at) => [
    first + at,
    ...[visible(row.text), row.ours.map(deltaText).join("\n"), row.theirs.map(deltaText).join("\n")].map((text) =>
      h("code", { class: first + at === data.first_divergence && "removed" }, text),
    ),
  ];
  return [
    h(
      ".grid",
      card("Our message", null, messageView(data.ours)),
      card(`${data.parser}'s message`, data.raised, messageView(data.theirs)),
    ),
    card(
      "Delta by delta",
      `${data.first_divergence === null ? "no divergence" : `first divergence at chunk ${data.first_divergence}`} · ${shown.length} of ${plural(data.rows.length, "chunk")}`,
      table(["#", "Chunk", "Ours", data.parser], shown.map(cells)),
    ),
  ];
}
