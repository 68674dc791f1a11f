// The colours that say which role a piece of the prompt came from.

import { swatch } from "./components.js";
import { h } from "./dom.js";

const COLOURED_ROLES = ["system", "user", "assistant", "tool"];

/** The colour class of text from this role and request path. "own" is the template's own text. */
export function roleColour(role, path) {
  if (!path) return "own";
  if (role !== "system" && COLOURED_ROLES.includes(role)) return role;
  return path.startsWith("tools") ? "tool" : "system";
}

/** The key to the colours. */
export function roleLegend() {
  const roles = COLOURED_ROLES.map((role) => swatch(role, role));
  return h(".legend", roles, swatch("own", "template"), swatch("masked", "trained"));
}
