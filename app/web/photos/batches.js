/** Multipart uploads of several images, with one result for each. */

import { hasErrorCode } from "../api.js";

const MAX_BATCH_FILES = 8;
const MAX_BATCH_BYTES = 8_000_000;
/** The errors that a file's content causes. */
const FILE_ERROR_CODES = [
  "empty_request",
  "request_too_large",
  "image_too_large",
  "not_an_image",
  "damaged_image",
  "unusable_picture",
];

/**
 * Split `files` into batches that upload quickly and stay within the server's limits. A larger file is sent alone.
 * @param {InputFile[]} files
 */
export function splitIntoBatches(files) {
  /** @type {InputFile[][]} */
  const batches = [];
  let batchBytes = 0;
  for (const file of files) {
    const batch = batches.at(-1);
    if (batch && batch.length < MAX_BATCH_FILES && batchBytes + file.size <= MAX_BATCH_BYTES) {
      batch.push(file);
      batchBytes += file.size;
    } else {
      batches.push([file]);
      batchBytes = file.size;
    }
  }
  return batches;
}

/**
 * Upload `files` through `sendBody`, and resolve to one result per file. A rejected request reports only one file's
 * error, so its files are then sent individually.
 * @template Result
 * @param {InputFile[]} files
 * @param {(options: { method: string, body: FormData, bodyBytes: number }) => Promise<{ results: Result[] }>} sendBody
 * @returns {Promise<(Result | { error: Api.Problem })[]>}
 */
export async function postBatch(files, sendBody) {
  const body = new FormData();
  for (const file of files) body.append("file", file, file.name);
  const bodyBytes = files.reduce((byteCount, file) => byteCount + file.size, 0);
  try {
    const { results } = await sendBody({ method: "POST", body, bodyBytes });
    return results;
  } catch (error) {
    if (!hasErrorCode(error, ...FILE_ERROR_CODES)) throw error;
    if (files.length === 1) return [{ error: error.problem }];
    const results = [];
    for (const file of files) results.push(...(await postBatch([file], sendBody)));
    return results;
  }
}
