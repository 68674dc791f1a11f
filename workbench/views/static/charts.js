// Bar charts and histograms.

import { h } from "./dom.js";
import { sum } from "./lists.js";
import { formatNumber } from "./text.js";

function barRow({ label, colour, startPercent, widthPercent, caption }) {
  const style = `margin-left:${startPercent}%;width:${widthPercent}%`;
  const bar = h("span.bar", { style, class: colour });
  return [h("span", label), h("span.track", bar), h("span.number", caption)];
}

/** Horizontal bars for `[label, value]` rows. The largest value fills the width. */
export function barChart(rows, unit) {
  const largest = Math.max(...rows.map(([, value]) => value)) || 1;
  const bars = rows.map(([label, value]) => {
    const widthPercent = (100 * value) / largest;
    const caption = `${formatNumber(value)} ${unit}`;
    return barRow({ label, startPercent: 0, widthPercent, caption });
  });
  return h(".bars", bars);
}

/** The parts of a whole, from `[label, value, colour]` rows. Each starts where the last ends. */
export function stackedChart(rows, unit) {
  const total = sum(rows.map(([, value]) => value)) || 1;
  const bars = [];
  let before = 0;
  for (const [label, value, colour] of rows) {
    const startPercent = (100 * before) / total;
    const widthPercent = (100 * value) / total;
    const caption = `${formatNumber(value)} ${unit} · ${Math.round(widthPercent)}%`;
    bars.push(barRow({ label, colour, startPercent, widthPercent, caption }));
    before += value;
  }
  return h(".bars", bars);
}

/** A column for each count. `titleOf(count, index)` gives a column's tooltip. */
export function histogram(counts, titleOf) {
  const largest = Math.max(...counts) || 1;
  const columns = counts.map((count, index) => {
    // However rare a value is, its column stays visible.
    const heightPercent = count ? Math.max((100 * count) / largest, 1) : 0;
    const bar = h("span.bar", { style: `height:${heightPercent}%` });
    return h(".column", { title: titleOf(count, index) }, bar);
  });
  return h(".chart.histogram", columns);
}
