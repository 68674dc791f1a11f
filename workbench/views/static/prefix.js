// Where the next turn's prompt stops matching what a server has cached.

import { card, table } from "./components.js";
import { h } from "./dom.js";
import { tokenTexts } from "./token-text.js";

/** The card of a prefix comparison: the counts, and the tokens around the first difference. */
export function prefixView(comparison) {
  function tokenRow(label, ownTexts, colour) {
    const pieces = [...comparison.context, ...ownTexts];
    const spellings = new Map(Object.entries(comparison.partial_spellings));
    const texts = tokenTexts(
      (index) => pieces[index],
      (index) => spellings.get(pieces[index]),
    );
    const tokens = pieces.map((_piece, index) => {
      const isShared = index < comparison.context.length;
      return texts.draw(index, { class: [isShared ? "own" : colour] });
    });
    return h(".wrap", h("span.label", label), tokens);
  }

  const counts = {
    "Cached tokens": comparison.cached_tokens,
    Reused: comparison.shared_tokens,
    Lost: comparison.lost_tokens,
    [`Blocks of ${comparison.block_size} lost`]: comparison.lost_blocks,
    "Template line": comparison.line ?? "–",
  };
  const isBroken = comparison.lost_tokens > 0;
  let note = "the next prompt begins with all that was cached";
  if (isBroken) note = `first difference at token ${comparison.first_difference}`;
  return card(
    "Prefix cache",
    note,
    table(Object.keys(counts), [Object.values(counts)]),
    tokenRow("Cached", comparison.before, "removed"),
    tokenRow("Next prompt", comparison.after, isBroken ? "added" : "own"),
  );
}
