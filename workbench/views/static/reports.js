// Media, audits, capabilities and the list of recorded requests.

import { button, card, fact, h, number, picture, plural, table } from "./dom.js";
import { badge } from "./findings.js";

function histogram(counts, titleOf) {
  const top = Math.max(...counts) || 1;
  return h(".chart", counts.map((count, index) => h(".column", { title: titleOf(count, index) }, h("span.bar", { style: `height:${count ? Math.max((100 * count) / top, 1) : 0}%` }))));
}

export function mediaView({ items }, selection) {
  const fed = (item) => [item.fed_tiles && `${plural(item.fed_tiles, "tile")} of ${item.fed_size.join("×")}`, `${item.placeholder} → ${plural(item.tokens, "token")}`].filter(Boolean).join(" · ");
  const row = (item) => h(".grid",
    h("div", h("h4", "Sent: ", button(item.path, () => selection.choose("path", { path: item.path }))), h("p.note", item.description),
      h(".pictures", item.previews.map((url) => picture(url, `${item.path} as sent`))), item.waveform.length > 0 && histogram(item.waveform, String)),
    item.tokens !== null && h("div", h("h4", "Fed to the model"), h("p.note", fed(item)), h(".pictures.tiles", item.fed_previews.map((url) => picture(url, "A tile")))));
  return items.length ? card("Media", plural(items.length, "item"), items.map(row)) : null;
}

export function auditView(audit, act) {
  const opener = (line) => (act ? button(String(line), () => act("open", line), { "aria-label": `Open row ${line}` }) : h("code", `${line} `));
  const cause = (each) => [badge(each.severity, each.code), each.count, h("span.lines", each.lines.slice(0, 6).map(opener)), Object.values(each.examples)[0]];
  const plot = (title, { width, counts }, unit) => counts.length > 0 && card(title, null,
    histogram(counts, (rows, index) => `${index * width}–${(index + 1) * width}${unit}: ${plural(rows, "row")}`), h(".axis", h("span", "0"), h("span", `${number(counts.length * width)}${unit}`)));
  return [
    h(".facts", fact("Rows", number(audit.rows)), fact("Clean", number(audit.clean_rows)), fact("Tokens", number(audit.tokens)),
      fact("Trained", audit.tokens ? `${number((100 * audit.trained_tokens) / audit.tokens)}%` : null),
      Object.entries(audit.rates).map(([code, rate]) => fact(code, `${number(100 * rate)}% of outputs`))),
    !audit.complete && h(".notice", "Stopped early: this covers only the rows read so far."),
    audit.findings.length ? card("Causes", act ? "click a row's number to open it" : "open a row with .trace(line)", table(["Cause", "Rows", "First rows", "Example"], audit.findings.map(cause))) : h(".clean", "✓ No findings"),
    h(".grid", plot("Tokens in a row", audit.lengths, " tokens"), plot("Share of a row that is trained", audit.trained_percent, "%")),
  ];
}

export function capabilitiesView(can) {
  const shown = (value) => (typeof value === "boolean" ? (value ? "yes" : "no") : Array.isArray(value) ? value.join(", ") || "none"
    : typeof value === "object" ? Object.entries(value).map(([key, inner]) => `${key}: ${shown(inner)}`).join("; ") || "none" : value);
  return card("What the template can express", "found by probing", h("dl.step", Object.entries(can).map(([name, value]) => [h("dt", name.replaceAll("_", " ")), h("dd", shown(value))])));
}

export function historyView({ entries, endpoint }, act) {
  const row = (each) => [button(new Date(each.time * 1000).toLocaleTimeString(), () => act("open", each.name), { title: "Open this trace" }), each.model, each.text,
    each.finish_reason ?? "failed", ["error", "warning", "info"].filter((level) => each.findings[level]).map((level) => badge(level, each.findings[level]))];
  return card("Recorded requests", `point your client at ${endpoint ?? `${location.origin}/v1`}`,
    entries.length ? h(".short", table(["Time", "Model", "Last message", "Finish", "Findings"], entries.map(row))) : h("p.note", "None yet. They appear here as they arrive."));
}
