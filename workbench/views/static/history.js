// The list of requests that the server has recorded.

import { button, card, table } from "./components.js";
import { h } from "./dom.js";
import { badge } from "./findings.js";
import { joinWithDots } from "./text.js";

function historyRow(entry) {
  const time = new Date(entry.time * 1000).toLocaleTimeString();
  const severities = ["error", "warning", "info"].filter((severity) => entry.findings[severity]);
  return [
    // The button is there for the keyboard. Its click goes on to the row.
    button(time, null, { title: "Open this trace" }),
    entry.model,
    entry.text,
    entry.finish_reason ?? "failed",
    severities.map((severity) => badge(severity, entry.findings[severity])),
  ];
}

function historyTable(entries, act) {
  const headings = ["Time", "Model", "Last message", "Finish", "Findings"];
  const list = h(".short.clickable", table(headings, entries.map(historyRow)));
  const rows = list.querySelectorAll("tbody tr");
  for (const [index, row] of rows.entries()) {
    row.addEventListener("click", () => {
      for (const other of rows) other.classList.toggle("wb-chosen", other === row);
      act("open", entries[index].name);
    });
  }
  return list;
}

/** The card of the recorded requests. A click on one calls `act("open", name)`. */
export function historyView({ entries }, act) {
  const title = "Recorded requests";
  const hint = `point your client at ${location.origin}/v1`;
  if (!entries.length) {
    return card(title, hint, h("p.note", "None yet. They appear here as they arrive."));
  }
  return card(title, joinWithDots(hint, "click a row to open it"), historyTable(entries, act));
}
