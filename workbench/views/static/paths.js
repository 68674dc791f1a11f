// Paths into a request, spelled `messages[2].content[1].text`.

/** Whether `path` is `outer`, or a field somewhere inside it. */
export function isWithin(path, outer) {
  if (!path) return false;
  return path === outer || path.startsWith(`${outer}.`) || path.startsWith(`${outer}[`);
}

/** The path of the object or list that holds a field. That of the whole request is "". */
export function parentPath(path) {
  const lastStep = Math.max(path.lastIndexOf("."), path.lastIndexOf("["), 0);
  return path.slice(0, lastStep);
}

/** The path of an item of a list, or of a key of an object. */
export function childPath(path, key, isList) {
  if (isList) return `${path}[${key}]`;
  return path ? `${path}.${key}` : key;
}
