// Summing lists, and searching sorted ones.

/** The sum of a list of numbers. */
export function sum(numbers) {
  return numbers.reduce((total, value) => total + value, 0);
}

/** The last index whose key is at most `value`, or 0. `keyOf(index)` must not decrease. */
export function floorIndex(length, keyOf, value) {
  let low = 0;
  let high = length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (keyOf(middle) <= value) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

/** The parts of sorted, touching ranges that lie between two offsets: `{ index, start, end }`. */
export function clipRanges(ranges, start, end) {
  const parts = [];
  const first = floorIndex(ranges.length, (index) => ranges[index].start, start);
  for (let index = first; index < ranges.length && ranges[index].start < end; index++) {
    const range = ranges[index];
    parts.push({ index, start: Math.max(range.start, start), end: Math.min(range.end, end) });
  }
  return parts;
}
