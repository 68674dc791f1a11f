// Building elements. Users' text only ever becomes text nodes or attribute values, never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "g", "path", "rect", "line", "text", "title", "defs", "marker"]);

/** Whether a value is neither null nor undefined. */
export function isPresent(value) {
  return value !== null && value !== undefined;
}

/** Whether a child or an attribute is wanted. `condition && value` leaves one out. */
function isWanted(value) {
  return isPresent(value) && value !== false;
}

function createElement(tag) {
  if (SVG_TAGS.has(tag)) return document.createElementNS(SVG_NAMESPACE, tag);
  return document.createElement(tag || "div");
}

/**
 * A new element: `h("span.note", { title: "A hint" }, "text")`.
 *
 * The tag defaults to `div`, and the attributes are optional. Every class gets the prefix `wb-`.
 * The attribute `class` is a name or a list of names, and one such as `onclick` is a listener.
 */
export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = createElement(tag);
  const hasAttributes = contents[0]?.constructor === Object;
  const attributes = hasAttributes ? contents.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (name === "class") {
      classes.push(...[value].flat().filter(Boolean));
    } else if (isWanted(value)) {
      element.setAttribute(name, value);
    }
  }
  if (classes.length) {
    const prefixed = classes.map((name) => `wb-${name}`);
    element.setAttribute("class", prefixed.join(" "));
  }
  return fill(element, contents);
}

/** Replace an element's children, and return it. Lists of children are flattened. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isWanted));
  return element;
}
