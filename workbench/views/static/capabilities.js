// What a template can express.

import { card, definitions } from "./components.js";
import { h } from "./dom.js";

function describeCapability(value) {
  if (Array.isArray(value)) return value.join(", ") || "none";
  if (typeof value !== "object") return value;
  const parts = Object.entries(value).map(([key, item]) => `${key}: ${describeCapability(item)}`);
  return parts.join("; ") || "none";
}

/** `[name, value]` rows: first the flags, gathered under "has", "lacks" and "needs". */
function capabilityRows(capabilities) {
  const flags = { has: [], lacks: [], needs: [] };
  const otherRows = [];
  for (const [key, value] of Object.entries(capabilities)) {
    const name = key.replaceAll("_", " ");
    if (typeof value !== "boolean") {
      otherRows.push([name, value]);
    } else if (name.startsWith("needs")) {
      if (value) flags.needs.push(name.replace("needs ", ""));
    } else if (value) {
      flags.has.push(name);
    } else {
      flags.lacks.push(name);
    }
  }
  return [...Object.entries(flags), ...otherRows];
}

/** The card of a template's capabilities. Empty ones are left out. */
export function capabilitiesView(capabilities) {
  const rows = capabilityRows(capabilities)
    .map(([name, value]) => [name, describeCapability(value)])
    .filter(([, description]) => description !== "none");
  return card("What the template can express", "found by probing", h("dl.step", definitions(rows)));
}
