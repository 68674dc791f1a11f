// The list of requests that the server has recorded.

import { button, card, table } from "./components.js";
import { h } from "./dom.js";
import { badge } from "./findings.js";
import { formatNumber, joinWithDots } from "./text.js";

// The list is drawn again whenever a request arrives, and the open one stays marked.
let chosenName = null;

function pinButton(entry, act) {
  return button(entry.is_kept ? "Unpin" : "Pin", (event) => {
    event.stopPropagation(); // The row would open.
    act(entry.is_kept ? "unpin" : "pin", entry.name);
  });
}

function outcome(entry) {
  if (!entry.is_analysed) return "not analysed yet";
  if (entry.finish_reason) return entry.finish_reason;
  if (entry.codes?.includes("client-left")) return "client left";
  return entry.findings.error ? "failed" : "none";
}

/** Text that is cut to its column's width, and shown whole on hover. */
function clipped(text) {
  return h(".clipped", { title: text }, text);
}

function historyRow(entry, act) {
  const time = new Date(entry.time * 1000).toLocaleTimeString();
  const severities = ["error", "warning", "info"].filter((severity) => entry.findings[severity]);
  return [
    // The button is there for the keyboard. Its click goes on to the row.
    button(time, null, { title: "Open this trace" }),
    clipped(entry.model),
    clipped(entry.text),
    clipped(outcome(entry)),
    severities.map((severity) => badge(severity, entry.findings[severity])),
    pinButton(entry, act),
  ];
}

function historyTable(entries, act) {
  const headings = ["Time", "Model", "Last message", "Finish", "Findings", "Keep"];
  const cells = entries.map((entry) => historyRow(entry, act));
  const list = h(".short.clickable.requests", table(headings, cells));
  const rows = list.querySelectorAll("tbody tr");
  for (const [index, row] of rows.entries()) {
    row.classList.toggle("wb-chosen", entries[index].name === chosenName);
    row.addEventListener("click", () => {
      chosenName = entries[index].name;
      for (const other of rows) other.classList.toggle("wb-chosen", other === row);
      act("open", entries[index].name);
    });
  }
  return list;
}

function pager({ entries, offset, total, page_entries: pageEntries }, act) {
  const end = offset + entries.length;
  const range = `${formatNumber(offset + 1)} to ${formatNumber(end)} of ${formatNumber(total)}`;
  return h(
    ".controls",
    h("span.note", range),
    offset > 0 && button("Newer", () => act("page", offset - pageEntries)),
    end < total && button("Older", () => act("page", end)),
  );
}

function evictionNotice({ evicted, evicted_time: evictedTime, cap_mb: capMb }) {
  if (!evicted) return null;
  const when = new Date(evictedTime * 1000).toLocaleString();
  return h(
    ".notice",
    `To stay under ${formatNumber(capMb)} MB, the history has evicted ${formatNumber(evicted)} of ` +
      `its oldest requests, most recently at ${when}. Pin a request to keep it.`,
  );
}

/**
 * The card of one page of the recorded requests.
 *
 * It calls `act` with "open", "pin" or "unpin" and an entry's name, or with "page" and an offset.
 */
export function historyView(page, act) {
  const title = "Recorded requests";
  const hint = `point your client at ${location.origin}/v1`;
  if (!page.entries.length) {
    const reason = page.search ? "None matches." : "None yet. They appear here as they arrive.";
    return card(title, hint, evictionNotice(page), h("p.note", reason));
  }
  const note = joinWithDots(hint, "click a row to open it");
  return card(title, note, evictionNotice(page), historyTable(page.entries, act), pager(page, act));
}
