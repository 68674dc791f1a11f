// JSON values in the browser's storage, which may be full or turned off.

/** A stored value, or null. `area` is "localStorage" or "sessionStorage". */
export function recall(area, key) {
  try {
    return JSON.parse(window[area].getItem(`chat-workbench ${key}`));
  } catch {
    return null;
  }
}

/** Store a value, or with null remove it. Returns whether that worked. */
export function retain(area, key, value) {
  const name = `chat-workbench ${key}`;
  try {
    window[area].removeItem(name); // If the new value does not fit, the old one must not stay.
    if (value !== null) window[area].setItem(name, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

/** 128 random bits, in hexadecimal. */
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** A parameter of the page's address, or null. */
export function addressParameter(name) {
  return new URLSearchParams(location.search).get(name);
}

/** Set a parameter of the page's address, or with null remove it. */
export function setAddressParameter(name, value) {
  const url = new URL(location);
  if (value === null) {
    url.searchParams.delete(name);
  } else {
    url.searchParams.set(name, value);
  }
  history.replaceState(null, "", url);
}
