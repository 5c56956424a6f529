/** Uploads the examples of one class, and shows the progress, the label conflicts and the failures. */

import { ApiError } from "../api.js";
import { createFileError } from "../async-widgets.js";
import { setChildren, tags } from "../dom.js";
import { formatCount } from "../messages.js";
import { createSpinner, createStack } from "../widgets.js";
import { splitIntoBatches } from "./batches.js";
import { addExamples, hasLabelConflict, NEGATIVE_CLASS_NAME } from "./examples.js";
import { createConflictNotice } from "./label-conflicts.js";

export class ClassUploader {
  #modelName;
  #label;
  #onChange;
  #conflictNotice;
  #progress = tags.div();
  #errorList = createStack();
  #pendingFileCount = 0;
  /** @type {ClassUploader | undefined} Receives the retries after a rename. */
  #successor;

  /**
   * @param {string} modelName
   * @param {string | null} label Null for the negative examples.
   * @param {() => void} onChange Called after each batch is stored.
   */
  constructor(modelName, label, onChange) {
    this.#modelName = modelName;
    this.#label = label;
    this.#onChange = onChange;
    const className = label ?? NEGATIVE_CLASS_NAME;
    this.#conflictNotice = createConflictNotice(className, (files) => this.uploadFiles(files, { relabel: true }));
    this.nodes = [this.#progress, this.#conflictNotice.node, this.#errorList];
  }

  get isUploading() {
    return this.#pendingFileCount > 0;
  }

  get hasFailures() {
    return this.#errorList.hasChildNodes();
  }

  /**
   * @param {InputFile[]} files
   * @param {{ relabel?: boolean }} [options]
   */
  uploadFiles(files, options = {}) {
    if (this.#successor) {
      this.#successor.uploadFiles(files, options);
      return;
    }
    for (const batch of splitIntoBatches(files)) this.#uploadBatch(batch, options);
  }

  /**
   * Move the failures and the unresolved conflicts to `successor`, after the class or its model is renamed.
   * @param {ClassUploader} successor
   */
  transferTo(successor) {
    this.#successor = successor;
    successor.#errorList.append(...this.#errorList.children);
    for (const { file, result } of this.#conflictNotice.listConflicts()) {
      if (result.stored_label !== successor.#label) successor.#conflictNotice.addConflict(file, result);
    }
  }

  /**
   * @param {InputFile[]} files
   * @param {{ relabel?: boolean }} options
   */
  #uploadBatch(files, options) {
    const batchName = files.length > 1 ? formatCount(files.length, "photo") : files[0].name;
    const retryUpload = () => this.uploadFiles(files, options);
    this.#adjustPendingCount(files.length);
    addExamples(this.#modelName, this.#label, files, options)
      .then((results) => this.#showResults(files, results))
      .catch((error) => this.#errorList.append(createFileError(batchName, error, retryUpload)))
      .finally(() => this.#adjustPendingCount(-files.length));
  }

  /**
   * @param {InputFile[]} files
   * @param {Api.AddedExample[]} results
   */
  #showResults(files, results) {
    for (const [index, result] of results.entries()) {
      if (hasLabelConflict(result)) this.#conflictNotice.addConflict(files[index], result);
      if (result.error) this.#errorList.append(createFileError(files[index].name, new ApiError(result.error)));
    }
    this.#onChange();
  }

  /** @param {number} difference */
  #adjustPendingCount(difference) {
    this.#pendingFileCount += difference;
    const statusText = `Adding ${formatCount(this.#pendingFileCount, "photo")}`;
    setChildren(this.#progress, this.isUploading && createSpinner(statusText));
  }
}
