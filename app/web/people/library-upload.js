/** Uploads many photos to the library, with a progress bar and a Stop button. */

import { getStoredKey, hasErrorCode, isClientError, postFile } from "../api.js";
import { createFileError } from "../async-widgets.js";
import { createLimiter } from "../concurrency.js";
import { setChildren, tags, warnBeforeUnload } from "../dom.js";
import { formatCount } from "../messages.js";
import { createBar, createRow, createSpinner, createStack, createStatusNote } from "../widgets.js";
import { CLUSTERING_TIMEOUT } from "./request-limits.js";

const { button, div } = tags;
const MAX_CONCURRENT_UPLOADS = 2;
const MAX_SHOWN_ERRORS = 5;
const ZERO_COUNTS = { total: 0, done: 0, added: 0, duplicate: 0, failed: 0, stopped: 0, erased: 0, truncated: 0 };

/**
 * Return the progress display, `uploadFiles`, which starts an upload or extends the one in progress, and `stopUpload`.
 * A change of key aborts the upload, because the display is then discarded.
 * @param {() => void} onComplete Called when the queue becomes empty.
 */
export function createLibraryUploader(onComplete) {
  const key = getStoredKey();
  const limitUploads = createLimiter(MAX_CONCURRENT_UPLOADS);
  let controller = new AbortController();
  let isDraining = false;
  /** @type {Set<Promise<void>>} */
  const pendingUploads = new Set();
  let counts = { ...ZERO_COUNTS };
  /** @type {InputFile[]} */
  const retryableFiles = [];

  const statusContainer = div({ className: "stack tight" });
  const progress = div({ className: "grow" });
  const stopButton = button({ className: "small", onclick: () => controller.abort() }, "Stop");
  const errorList = createStack();

  const isUploading = () => counts.done < counts.total;

  /**
   * @param {InputFile} file
   * @param {AbortSignal} signal
   * @returns {Promise<"added" | "duplicate">}
   */
  async function postPhoto(file, signal) {
    /** @type {(reference: string) => Promise<Api.LibraryUpload>} */
    const postWithReference = (reference) =>
      postFile("/v1/library/photos", file, { query: { reference }, signal, key, ...CLUSTERING_TIMEOUT });
    const path = file.relativePath || file.name;
    const { results } = await postWithReference(path).catch((error) => {
      if (!hasErrorCode(error, "reference_taken")) throw error;
      return postWithReference(`${path} (${file.size} bytes)`); // two cameras can each produce an IMG_0001
    });
    const { added, truncated } = results[0].photo;
    if (truncated) counts.truncated += 1;
    return added ? "added" : "duplicate";
  }

  /**
   * @param {InputFile} file
   * @param {AbortSignal} signal
   */
  async function uploadFile(file, signal) {
    const outcome = await limitUploads(() => {
      if (isDraining) throw new DOMException("The upload was stopped.", "AbortError");
      return postPhoto(file, signal);
    }).catch((error) => {
      const isStopped = signal.aborted || error.name === "AbortError";
      if (hasErrorCode(error, "unauthorized")) isDraining = true;
      if (isStopped || !isClientError(error)) retryableFiles.push(file);
      if (isStopped) return "stopped";
      if (hasErrorCode(error, "photo_erased")) return "erased";
      if (errorList.children.length < MAX_SHOWN_ERRORS) errorList.append(createFileError(file.name, error));
      return "failed";
    });
    counts[outcome] += 1;
    counts.done += 1;
    updateProgress();
  }

  function updateProgress() {
    const { total, done } = counts;
    if (!isUploading()) return finishUpload();
    setChildren(
      progress,
      createSpinner(`Adding ${formatCount(total, "photo")}: ${done} done`),
      createBar(done / total),
    );
  }

  function finishUpload() {
    const { added, duplicate, truncated, erased, failed, stopped } = counts;
    const summaryParts = [
      `${formatCount(added, "photo")} added`,
      duplicate && `${duplicate} already there`,
      truncated && `${truncated} with too many faces to keep them all`,
      erased && `${erased} left out for showing someone who was erased`,
      failed && `${failed} failed`,
      stopped && `${stopped} not sent`,
    ];
    const summary = createStatusNote(`${summaryParts.filter(Boolean).join(", ")}.`);
    const retryButton = button({ className: "small", onclick: retryFiles }, `Send the other ${retryableFiles.length}`);
    setChildren(statusContainer, createRow(summary, retryableFiles.length > 0 && retryButton));
    if (key === getStoredKey()) onComplete();
  }

  function retryFiles() {
    setChildren(errorList);
    uploadFiles(retryableFiles.splice(0));
  }

  /** @param {InputFile[]} files */
  function uploadFiles(files) {
    if (!isUploading()) {
      controller = new AbortController();
      isDraining = false;
      counts = { ...ZERO_COUNTS };
    }
    counts.total += files.length;
    setChildren(statusContainer, createRow(progress, stopButton));
    updateProgress();
    for (const file of files) {
      const upload = uploadFile(file, controller.signal).then(() => void pendingUploads.delete(upload));
      pendingUploads.add(upload);
    }
  }

  /** Skip the queued files, and resolve once the server has answered the others. It might store an aborted one. */
  async function stopUpload() {
    isDraining = true;
    await Promise.all(pendingUploads);
  }

  addEventListener("keychange", () => controller.abort(), { once: true });
  warnBeforeUnload(isUploading);
  return { node: createStack(statusContainer, errorList), uploadFiles, stopUpload };
}
