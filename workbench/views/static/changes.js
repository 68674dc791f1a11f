// What an edit changed in a prompt, word by word.

import { codePoints } from "./text.js";

const PROMPT_WORD = /<[^<>\s]{1,40}>|[\p{L}\p{N}]+|./gsu;
// The search takes time in proportion to the square of this.
const MOST_CHANGED_WORDS = 600;

/** Whether Myers' search reaches a diagonal by taking a word of the new text. */
function comesFromInsertion(furthest, diagonal, edits) {
  if (diagonal === -edits) return true;
  return diagonal !== edits && furthest.get(diagonal - 1) < furthest.get(diagonal + 1);
}

/** The edits of the path that the search found, as `[first, end]` in the new words. */
function editsOnPath(rounds, lastDiagonal) {
  const found = [];
  let diagonal = lastDiagonal;
  for (let edits = rounds.length - 1; edits > 0; edits--) {
    const isInsertion = comesFromInsertion(rounds[edits], diagonal, edits);
    diagonal += isInsertion ? 1 : -1;
    const position = rounds[edits].get(diagonal) - diagonal;
    found.push([position, isInsertion ? position + 1 : position]);
  }
  return found.reverse();
}

/** The fewest edits from one list of words to another, or null if they are too many. */
function fewestEdits(before, after) {
  // For each round and diagonal, how many of the old words the round before it got through.
  const rounds = [new Map([[1, 0]])];
  for (let edits = 0; edits <= MOST_CHANGED_WORDS; edits++) {
    const last = rounds[edits];
    const furthest = new Map();
    for (let diagonal = -edits; diagonal <= edits; diagonal += 2) {
      const isInsertion = comesFromInsertion(last, diagonal, edits);
      let done = isInsertion ? last.get(diagonal + 1) : last.get(diagonal - 1) + 1;
      while (done < before.length && before[done] === after[done - diagonal]) done++;
      if (done >= before.length && done - diagonal >= after.length) {
        return editsOnPath(rounds, diagonal);
      }
      furthest.set(diagonal, done);
    }
    rounds.push(furthest);
  }
  return null;
}

/** One edit from the first word that differs to the last. */
function enclosingEdit(before, after) {
  const shorter = Math.min(before.length, after.length);
  let head = 0;
  while (head < shorter && before[head] === after[head]) head++;
  let tail = 0;
  while (head + tail < shorter && before.at(-tail - 1) === after.at(-tail - 1)) tail++;
  return [head, after.length - tail];
}

/** The `{ start, end }` of what is new in a text, in code points. A removal has no width. */
export function changedRanges(oldText, newText) {
  if (oldText === newText) return [];
  const before = oldText.match(PROMPT_WORD) ?? [];
  const after = newText.match(PROMPT_WORD) ?? [];
  const offsets = [0];
  for (const word of after) offsets.push(offsets.at(-1) + codePoints(word).length);
  const ranges = [];
  for (const [first, end] of fewestEdits(before, after) ?? [enclosingEdit(before, after)]) {
    if (ranges.at(-1)?.end === offsets[first]) {
      ranges.at(-1).end = offsets[end];
    } else {
      ranges.push({ start: offsets[first], end: offsets[end] });
    }
  }
  return ranges;
}
