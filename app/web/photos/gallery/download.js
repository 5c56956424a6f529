/** Downloads the gallery as a spreadsheet, which the server lays out and writes. */

import { ApiError, postFile } from "../../api.js";
import { downloadBlob } from "../../dom.js";
import { getFilePath } from "../../files.js";

/** @import { GalleryItem } from "./items.js" */

const EXPORT_TIMEOUT_SECONDS = 180;

/**
 * @param {GalleryItem[]} items
 * @param {"csv" | "xlsx"} format
 */
export async function downloadItems(items, format) {
  const body = new Blob([JSON.stringify({ files: items.map(serializeItem) })], { type: "application/json" });
  const options = { query: { format }, timeoutSeconds: EXPORT_TIMEOUT_SECONDS };
  /** @type {Api.BinaryResponse} */
  const { blob } = await postFile("/v1/photos/spreadsheet", body, options);
  downloadBlob(blob, `photos.${format}`);
}

/** @param {GalleryItem} item */
function serializeItem({ file, result, correction }) {
  // The server ignores a hint and the nearest examples, which would more than double the request's size.
  const prediction = result?.prediction && { ...result.prediction, hint: undefined, examples: undefined };
  const note = result ? result.error && new ApiError(result.error).message : "Not classified yet.";
  return { file: getFilePath(file), prediction, correction, note };
}
