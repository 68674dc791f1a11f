// Copying and downloading what a view shows.

import { iconButton } from "./components.js";
import { h } from "./dom.js";

const OUTCOME_SHOWN_MS = 2000;
const DOWNLOAD_KEPT_MS = 60_000;
const LONGEST_SUBJECT_CHARS = 60;

/** A file's name from what it is about, such as a model or a path, and an ending. */
export function fileName(subject, ending) {
  const lastPart = (subject ?? "").split(/[\\/]/).findLast(Boolean) ?? "";
  const stem = lastPart.replace(/\.(?:jinja|jsonl?|toml|parquet)$/, "");
  const safeStem = stem.replace(/[^\p{L}\d._-]+/gu, "-").replace(/^[.-]+|-+$/g, "");
  if (ending.startsWith(`${safeStem}.`)) return ending;
  return [safeStem.slice(0, LONGEST_SUBJECT_CHARS), ending].filter(Boolean).join("-");
}

/** Put text on the clipboard. `navigator.clipboard` is missing on a shared app without TLS. */
function copyText(text) {
  function fillClipboard(event) {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
    event.stopPropagation();
  }

  addEventListener("copy", fillClipboard, { capture: true });
  const isCopied = document.execCommand("copy");
  removeEventListener("copy", fillClipboard, { capture: true });
  if (!isCopied) throw new Error("The browser refused to copy. Download it instead.");
}

function downloadText(name, text) {
  const url = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), DOWNLOAD_KEPT_MS);
}

/**
 * The buttons that copy and download something. `what` names it in their labels.
 *
 * `text()` gives all of it, or a promise of that, and `name()` the name of its file.
 */
export function transferButtons(what, { name, text }) {
  const outcome = h("span.note", { role: "status" });

  async function attempt(action, success) {
    try {
      action(await text());
    } catch (error) {
      outcome.textContent = error.message;
      return;
    }
    outcome.textContent = success;
    setTimeout(() => outcome.replaceChildren(), OUTCOME_SHOWN_MS);
  }

  const download = (content) => downloadText(name(), content);
  return [
    outcome,
    iconButton("copy", `Copy ${what}`, () => attempt(copyText, "Copied")),
    iconButton("download", `Download ${what}`, () => attempt(download, "")),
  ];
}
