// The list of the app's runs, and of the requests that the server has recorded.

import { button, card, table } from "./components.js";
import { fill, h } from "./dom.js";
import { badge } from "./findings.js";
import { formatNumber, plural } from "./text.js";

const HISTORY_COLUMNS = ["", "Time", "From", "Model", "Last message", "Finish", "Findings", "Keep"];

const PROTOCOL_LABELS = {
  openai_chat: "Chat",
  anthropic: "Anthropic",
  responses: "Responses",
  completions: "Completions",
  token_ids: "Token ids",
};

// The list is drawn again whenever a request arrives. These outlast that.
const tickedNames = new Set();
let listPlace = null;

function pinButton(entry, act) {
  function togglePin(event) {
    event.stopPropagation(); // The row would open.
    act(entry.is_kept ? "unpin" : "pin", entry.name);
  }

  return button(entry.is_kept ? "Unpin" : "Pin", togglePin, { class: "small" });
}

function sender({ is_from_app: isFromApp, protocol, route }) {
  if (isFromApp) return "app";
  const label = PROTOCOL_LABELS[protocol];
  return h("span", { title: route }, "client", label && h("span.note", ` ${label}`));
}

function outcome(entry) {
  if (entry.route && !entry.protocol && entry.status) return `passed on: ${entry.status}`;
  if (!entry.is_analysed) return "not analysed yet";
  if (entry.finish_reason) return entry.finish_reason;
  if (entry.codes?.includes("token-count")) return "counted";
  if (entry.codes?.includes("client-left")) return "client left";
  return entry.findings.error ? "failed" : "none";
}

/** Text that is cut to its column's width, and shown whole on hover. */
function clipped(text) {
  return h(".clipped", { title: text }, text);
}

/** A time in seconds since 1970, with its date. The year is left out if it is this one. */
export function dateAndTime(seconds) {
  const date = new Date(seconds * 1000);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const day = date.toLocaleDateString([], { year, month: "short", day: "numeric" });
  return `${day}, ${date.toLocaleTimeString([], { hourCycle: "h23" })}`;
}

function tickBox({ name }, onTick) {
  function toggleTick(event) {
    event.stopPropagation(); // The row would open.
    if (!tickedNames.delete(name)) tickedNames.add(name);
    onTick();
  }

  const attributes = { type: "checkbox", "aria-label": "Tick this request", onclick: toggleTick };
  return h("input", { ...attributes, checked: tickedNames.has(name) });
}

function historyRow(entry, act, onTick) {
  const severities = ["error", "warning", "info"].filter((severity) => entry.findings[severity]);
  return [
    tickBox(entry, onTick),
    // The button is there for the keyboard. Its click goes on to the row.
    h("button.when", { type: "button", title: "Open this trace" }, dateAndTime(entry.time)),
    sender(entry),
    clipped(entry.model),
    clipped(entry.text),
    clipped(outcome(entry)),
    severities.map((severity) => badge(severity, entry.findings[severity])),
    pinButton(entry, act),
  ];
}

/** Have a new list show the row, and focus the control, that the last one did. */
function keepListPlace(scroller, rows, { query, offset }) {
  const pageKey = JSON.stringify([query, offset === 0]);
  const focused = document.activeElement?.closest(".wb-requests td");
  const focusedName = focused?.parentElement.dataset.name;
  const rowNamed = (name) => rows.find((row) => row.dataset.name === name);
  const last = listPlace;

  scroller.addEventListener("scroll", () => {
    const top = rows.find((row) => row.offsetTop >= scroller.scrollTop);
    if (!scroller.clientHeight || !top) return;
    const gap = top.offsetTop - scroller.scrollTop;
    // At its very top, the list follows the newest requests.
    listPlace = scroller.scrollTop ? { pageKey, name: top.dataset.name, gap } : null;
  });
  queueMicrotask(() => {
    const top = last?.pageKey === pageKey && rowNamed(last.name);
    if (top) scroller.scrollTop = top.offsetTop - last.gap;
    const cell = rowNamed(focusedName)?.cells[focused.cellIndex];
    cell?.querySelector("button, input")?.focus({ preventScroll: true });
  });
}

function historyTable(page, act, onTick) {
  const cells = page.entries.map((entry) => historyRow(entry, act, onTick));
  const list = h(".clickable.requests", table(HISTORY_COLUMNS, cells));
  const rows = [...list.querySelectorAll("tbody tr")];
  for (const [index, row] of rows.entries()) {
    const { name } = page.entries[index];
    row.dataset.name = name;
    row.classList.toggle("wb-chosen", page.opened.includes(name));
    row.addEventListener("click", () => {
      for (const other of rows) other.classList.toggle("wb-chosen", other === row);
      act("open", name);
    });
  }
  keepListPlace(list.firstElementChild, rows, page);
  return list;
}

/** The buttons for the ticked requests, which may lie on several pages. */
function tickedControls(act, onTick) {
  const names = [...tickedNames];

  function untick() {
    tickedNames.clear();
    for (const box of document.querySelectorAll(".wb-requests input")) box.checked = false;
    onTick();
  }

  function remove() {
    if (!confirm(`Delete ${plural(names.length, "request")} for good?`)) return;
    act("delete", names);
    untick();
  }

  if (!names.length) return h("span.note", "Tick two to compare them, or any to delete them.");
  return [
    h("span.note", `${formatNumber(names.length)} ticked`),
    button("Compare", () => act("open", names.join(" ")), { disabled: names.length !== 2 }),
    button("Delete", remove),
    button("Untick", untick),
  ];
}

function pager({ entries, offset, total, page_entries: pageEntries }, act) {
  const end = offset + entries.length;
  const range = `${formatNumber(offset + 1)} to ${formatNumber(end)} of ${formatNumber(total)}`;

  // A page is given by its distance from an entry, so that new requests don't move it.
  function turnTo(start) {
    listPlace = null;
    act("page", start <= 0 ? {} : { time: entries[0].time, offset: start - offset });
  }

  return [
    h("span.note", range),
    offset > pageEntries && button("Newest", () => turnTo(0)),
    offset > 0 && button("Newer", () => turnTo(offset - pageEntries)),
    end < total && button("Older", () => turnTo(end)),
    end + pageEntries < total && button("Oldest", () => turnTo(total - pageEntries)),
  ];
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
 * The card of one page of the history.
 *
 * It calls `act` with "pin" or "unpin" and an entry's name, with "open" and one name or two, with
 * "delete" and a list of names, or with "page" and a place.
 */
export function historyView(page, act) {
  const title = "History";
  const hint = `point your client at ${location.origin}/v1`;
  if (!page.entries.length) {
    const reason = page.is_narrowed ? "None matches." : "None yet. Each run and request is listed.";
    return card(title, hint, evictionNotice(page), h("p.note", reason));
  }
  const ticked = h(".controls");
  const showTicked = () => fill(ticked, tickedControls(act, showTicked));
  showTicked();
  const footer = h(".controls", ticked, h("span.grow"), pager(page, act));
  const list = historyTable(page, act, showTicked);
  return h(".history", card(title, hint, evictionNotice(page), list, footer));
}
