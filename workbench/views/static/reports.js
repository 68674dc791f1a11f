// Media, audits, capabilities and the list of recorded requests.

import { button, card, fact, h, number, picture, plural, table } from "./dom.js";
import { badge } from "./findings.js";

function histogram(counts, titleOf) {
  const top = Math.max(...counts) || 1;
  return h(
    ".chart.histogram",
    counts.map((count, index) =>
      h(
        ".column",
        { title: titleOf(count, index) },
        h("span.bar", { style: `height:${count ? Math.max((100 * count) / top, 1) : 0}%` }),
      ),
    ),
  );
}

export function mediaView({ items }, selection) {
  const fed = (item) =>
    [
      item.fed_tiles && `${plural(item.fed_tiles, "tile")} of ${item.fed_size.join("×")}`,
      `${item.placeholder} → ${plural(item.tokens, "token")}`,
    ]
      .filter(Boolean)
      .join(" · ");
  const tile = (url, index) =>
    h("figure", picture(url, `Tile ${index + 1}`), h("figcaption.note", `tile ${index + 1}`));
  const row = (item) =>
    h(
      ".grid",
      h(
        "div",
        h(
          "h4",
          "Sent: ",
          button(item.path, () => selection.choose("path", { path: item.path })),
        ),
        h("p.note", item.description),
        h(
          ".pictures",
          item.previews.map((url) => picture(url, `${item.path} as sent`)),
        ),
        item.waveform.length > 0 && histogram(item.waveform, String),
      ),
      item.tokens !== null &&
        h(
          "div",
          h("h4", item.fed_tiles > 1 ? "Fed to the model, one tile after another" : "Fed to the model"),
          h("p.note", fed(item)),
          h(".pictures.tiles", item.fed_previews.map(tile)),
        ),
    );
  return items.length ? card("Media", plural(items.length, "item"), items.map(row)) : null;
}

export function auditView(audit, act) {
  const opener = (line) =>
    act ? button(String(line), () => act("open", line), { "aria-label": `Open row ${line}` }) : h("code", `${line} `);
  const examples = (each) =>
    Object.entries(each.examples)
      .slice(0, 3)
      .map(([line, text]) => h("p", h("span.note", `row ${line} `), text));
  const cause = (each) => [
    badge(each.severity, each.code),
    each.count,
    h("span.lines", each.lines.slice(0, 6).map(opener)),
    examples(each),
  ];
  const { width, counts } = audit.trained_percent;
  const shares = {
    width,
    counts: counts.length ? Array.from({ length: 100 / width }, (_, index) => counts[index] ?? 0) : [],
  };
  const isCut = audit.kept_tokens < audit.tokens;
  const plot = (title, { width, counts }, unit) =>
    counts.length > 0 &&
    card(
      title,
      null,
      histogram(counts, (rows, index) => `${index * width}–${(index + 1) * width}${unit}: ${plural(rows, "row")}`),
      h(".axis", h("span", "0"), h("span", `${number(counts.length * width)}${unit}`)),
    );
  return [
    h(
      ".facts",
      fact("Dataset", audit.source.split(/[\\/]/).at(-1)),
      fact("Model", audit.model),
      fact("Rows", number(audit.rows)),
      fact("Clean", number(audit.clean_rows)),
      fact("Raw outputs", audit.kinds.output && number(audit.kinds.output)),
      fact("Tokens", number(audit.tokens)),
      fact("After truncation", isCut ? number(audit.kept_tokens) : null),
      fact("Trained", audit.kept_tokens ? `${number((100 * audit.trained_tokens) / audit.kept_tokens)}%` : null),
      Object.entries(audit.rates).map(([code, rate]) => fact(code, `${number(100 * rate)}% of outputs`)),
    ),
    !audit.complete && h(".notice", "Stopped early: this covers only the rows read so far."),
    audit.findings.length
      ? card(
          "Causes",
          act ? "click a row's number to open it" : "open a row with .trace(line)",
          table(["Cause", "Rows", "First rows", "Examples"], audit.findings.map(cause)),
        )
      : h(".clean", "✓ No findings"),
    h(
      ".grid",
      plot("Tokens in a row", audit.lengths, " tokens"),
      plot(`Share of a row that is trained${isCut ? ", after truncation" : ""}`, shares, "%"),
    ),
  ];
}

export function capabilitiesView(can) {
  const shown = (value) =>
    Array.isArray(value)
      ? value.join(", ") || "none"
      : typeof value === "object"
        ? Object.entries(value)
            .map(([key, inner]) => `${key}: ${shown(inner)}`)
            .join("; ") || "none"
        : value;
  const entries = Object.entries(can).map(([name, value]) => [name.replaceAll("_", " "), value]);
  const named = (wanted, needs = false) =>
    entries
      .filter(([name, value]) => value === wanted && name.startsWith("needs") === needs)
      .map(([name]) => name.replace("needs ", ""));
  const rows = [
    ["has", named(true)],
    ["lacks", named(false)],
    ["needs", named(true, true)],
    ...entries.filter(([, value]) => typeof value !== "boolean"),
  ];
  const filled = rows.filter(([, value]) => shown(value) !== "none");
  return card(
    "What the template can express",
    "found by probing",
    h(
      "dl.step",
      filled.map(([name, value]) => [h("dt", name), h("dd", shown(value))]),
    ),
  );
}

export function historyView({ entries }, act) {
  const row = (each) => [
    button(new Date(each.time * 1000).toLocaleTimeString(), null, { title: "Open this trace" }),
    each.model,
    each.text,
    each.finish_reason ?? "failed",
    ["error", "warning", "info"]
      .filter((level) => each.findings[level])
      .map((level) => badge(level, each.findings[level])),
  ];
  const list = h(".short.clickable", table(["Time", "Model", "Last message", "Finish", "Findings"], entries.map(row)));
  const rows = list.querySelectorAll("tbody tr");
  rows.forEach((node, index) =>
    node.addEventListener("click", () => {
      rows.forEach((other) => other.classList.toggle("wb-chosen", other === node));
      act("open", entries[index].name);
    }),
  );
  return card(
    "Recorded requests",
    `point your client at ${location.origin}/v1${entries.length ? " · click a row to open it" : ""}`,
    entries.length ? list : h("p.note", "None yet. They appear here as they arrive."),
  );
}
