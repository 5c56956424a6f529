/** Requests that modify a few-shot model's examples. A null label marks a negative example, which has no class. */

import { getModelPath, getStoredKey, sendRequest } from "../api.js";
import { createLimiter } from "../concurrency.js";
import { showConfirmDialog } from "../dialogs.js";
import { warnBeforeUnload } from "../dom.js";
import { createThumbnail } from "../images.js";
import { createNote } from "../widgets.js";
import { postBatch } from "./batches.js";

/** @import { RequestOptions } from "../api.js" */

export const NEGATIVE_CLASS_NAME = "None of these";
/** The properties of an input for the name of a model or a snapshot. */
export const NAME_INPUT_PROPERTIES = {
  pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]*",
  maxLength: 64,
  title: "Letters, digits, dots and hyphens, with no spaces",
};
/** For requests that embed examples. The first on a server may also wait for the embedder's download. */
export const EMBEDDING_TIMEOUT_SECONDS = 120;
/** Request options for deleting a model, a class or a snapshot. The server responds once it has erased every image. */
export const DELETION_OPTIONS = { method: "DELETE", timeoutSeconds: 300 };

const limitMutations = createLimiter(1);
let pendingMutationCount = 0;
warnBeforeUnload(() => pendingMutationCount > 0);

/**
 * Return the query parameters that select the class `label`, or the negative examples for null.
 * @param {string | null} label
 * @returns {Query}
 */
export const buildLabelQuery = (label) => (label === null ? { negative: true } : { label });

/**
 * Run `task` after all earlier mutations, with the key that is stored now. The order matters: a queued upload would
 * otherwise recreate a class that was renamed or deleted.
 * @template Result
 * @param {(key: string | null) => Promise<Result>} task
 */
async function enqueueTask(task) {
  const key = getStoredKey();
  pendingMutationCount += 1;
  try {
    return await limitMutations(() => task(key));
  } finally {
    pendingMutationCount -= 1;
  }
}

/**
 * Send a request after all earlier mutations.
 * @param {string} path
 * @param {RequestOptions} options
 */
export const enqueueMutation = (path, options) => enqueueTask((key) => sendRequest(path, { ...options, key }));

/**
 * Upload `files` as examples of `label`, and resolve to one result per file.
 * @param {string} modelName
 * @param {string | null} label
 * @param {InputFile[]} files
 * @param {{ relabel?: boolean }} [options] Without `relabel`, a file that is stored under another label keeps that
 *   label, and has the outcome `label_conflict`.
 * @returns {Promise<Api.AddedExample[]>}
 */
export function addExamples(modelName, label, files, { relabel = false } = {}) {
  const path = `${getModelPath(modelName)}/examples`;
  const options = { query: { ...buildLabelQuery(label), relabel }, timeoutSeconds: EMBEDDING_TIMEOUT_SECONDS };
  return enqueueTask((key) => postBatch(files, (upload) => sendRequest(path, { ...options, ...upload, key })));
}

/**
 * Return whether the uploaded file was already stored under another label.
 * @param {Api.AddedExample} result
 */
export const hasLabelConflict = (result) => result.outcome === "label_conflict";

/**
 * Show the example at `examplePath`, and resolve to whether the user confirmed its deletion.
 * @param {string} examplePath
 * @param {string} className
 */
export function confirmExampleDeletion(examplePath, className) {
  const preview = createThumbnail(examplePath, `An example of ${className}`);
  preview.classList.add("large");
  const content = [preview, createNote("It is erased, except from snapshots. This cannot be undone.")];
  return showConfirmDialog(`Delete this example of ${className}?`, content, "Delete", { isDestructive: true });
}
