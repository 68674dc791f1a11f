// Media that are sent to the server once. server/uploads.py is the other side of this file.
//
// A request's text then holds a short reference, `upload:DIGEST/NAME`, in place of a data URL.

const UPLOADS_ROUTE = "/uploads";
const UPLOAD_REFERENCE = /^upload:([0-9a-f]{24})\/([\w.-]{1,80})$/;
const QUOTED_REFERENCE = /"(upload:[0-9a-f]{24}\/[\w.-]{1,80})"/g;
const QUOTED_DATA_URL = /"(data:(?:image|audio|video)\/[\w.+-]{1,40};base64,[A-Za-z0-9+/=]+)"/g;
const SHORTEST_UPLOADED_CHARS = 20_000;

// Promises of data URLs, by reference.
const knownUploads = new Map();

/** Whether a string refers to an upload. */
export function isUploadReference(text) {
  return UPLOAD_REFERENCE.test(text);
}

/** The name of the file that a reference stands for. */
export function uploadName(reference) {
  return reference.match(UPLOAD_REFERENCE)[2];
}

/** The distinct references in a JSON text. */
export function referencesIn(text) {
  return [...new Set(Array.from(text.matchAll(QUOTED_REFERENCE), (match) => match[1]))];
}

/** The distinct data URLs in a JSON text that are long enough to slow typing. */
export function longDataUrlsIn(text) {
  const urls = Array.from(text.matchAll(QUOTED_DATA_URL), (match) => match[1]);
  return [...new Set(urls.filter((url) => url.length >= SHORTEST_UPLOADED_CHARS))];
}

async function askForUpload(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The server can't be reached. Try again when it is running.");
  }
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response.text();
}

/** Send a data URL to the server, and give its reference. Throws an error for the user. */
export async function upload(dataUrl, name = "") {
  const path = `${UPLOADS_ROUTE}?${new URLSearchParams({ name })}`;
  const reference = await askForUpload(path, { method: "POST", body: dataUrl });
  knownUploads.set(reference, Promise.resolve(dataUrl));
  return reference;
}

/** A promise of the data URL that a reference stands for. The server is asked only once. */
export function uploadedDataUrl(reference) {
  if (!knownUploads.has(reference)) {
    const asked = askForUpload(`${UPLOADS_ROUTE}/${reference.slice("upload:".length)}`);
    asked.catch(() => knownUploads.delete(reference));
    knownUploads.set(reference, asked);
  }
  return knownUploads.get(reference);
}

/** A JSON text with data URLs in place of its references, as any other program needs it. */
export async function withUploadsInlined(text) {
  const urls = new Map();
  for (const reference of referencesIn(text)) urls.set(reference, await uploadedDataUrl(reference));
  return text.replace(QUOTED_REFERENCE, (_quoted, reference) => `"${urls.get(reference)}"`);
}
