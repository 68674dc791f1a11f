// A medium of a request as a chip: its thumbnail, its name and its size.

import { picture } from "./components.js";
import { fill, h } from "./dom.js";
import { formatNumber, joinWithDots, shorten } from "./text.js";
import { isUploadReference, uploadedDataUrl, uploadName } from "./uploads.js";

const THUMBNAIL_PIXELS = 64;
const LONGEST_URL_CHARS = 60;

// Promises of `{ thumbnail, note }`, by reference. A large photo is decoded only once.
const uploadSummaries = new Map();

function describeBytes(dataUrl) {
  const kilobytes = (dataUrl.length - dataUrl.indexOf(",")) * 0.75 * 1e-3;
  if (kilobytes < 1000) return `${formatNumber(Math.ceil(kilobytes))} kB`;
  return `${formatNumber(kilobytes / 1000)} MB`;
}

async function summariseMedium(dataUrl) {
  const image = new Image();
  if (dataUrl.startsWith("data:image/")) image.src = dataUrl;
  try {
    await image.decode();
  } catch {
    return { note: describeBytes(dataUrl) }; // Audio, or a format that only the server reads.
  }
  const { naturalWidth: width, naturalHeight: height } = image;
  const scale = THUMBNAIL_PIXELS / Math.max(width, height);
  const canvas = h("canvas", {
    width: Math.ceil(width * scale),
    height: Math.ceil(height * scale),
  });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  const note = joinWithDots(`${width}×${height}`, describeBytes(dataUrl));
  return { thumbnail: canvas.toDataURL(), note };
}

async function summariseUpload(reference) {
  if (!uploadSummaries.has(reference)) {
    uploadSummaries.set(reference, summariseMedium(await uploadedDataUrl(reference)));
  }
  return uploadSummaries.get(reference);
}

/** The chip for a reference, a data URL or an address. An address is shown, and never fetched. */
export function mediaChip(url) {
  const isUpload = isUploadReference(url);
  if (!isUpload && !url.startsWith("data:")) return h("span.chip", shorten(url, LONGEST_URL_CHARS));
  const name = isUpload ? uploadName(url) : shorten(url.split(/[;,]/)[0], LONGEST_URL_CHARS);
  const chip = h("span.chip", h("span", name));

  function show({ thumbnail, note }) {
    fill(chip, picture(thumbnail, name), h("span", name), h("span.note", note));
  }

  const summary = isUpload ? summariseUpload(url) : summariseMedium(url);
  summary.then(show, (error) => fill(chip, h("span.problem", error.message)));
  return chip;
}
