/** The files under review and their pages. It reads pending files, applies edits, and saves every change. */

import { createLimiter } from "../../concurrency.js";
import { getFilePath, sortByPath } from "../../files.js";
import { decodeImage } from "../../images.js";
import { buildReadQuery, getLayoutVersion, readPages, reviewPage } from "./requests.js";
import { loadRecords, saveRecords } from "./storage.js";

/** @import { Layout, PageSheet } from "./requests.js" */

/**
 * @typedef {object} ScanFile
 * @property {number} key It increases in the order in which files were added.
 * @property {string} path Unique in the workspace.
 * @property {InputFile} blob It is kept so that the file can be read again with another template.
 * @property {Query} options
 * @property {number} [pageCount] Undefined until the file is read.
 * @property {boolean} [isRemoved] Only a file that was not read is removed as a whole.
 */

/**
 * @typedef {PageSheet & Api.ReadPage & { key: string, fileKey: number, isRemoved?: boolean }} ScanPage
 *   An edit replaces the whole record, so that an earlier one can be restored.
 */

const MAX_UNDO_COUNT = 200;

/**
 * @param {number} fileKey
 * @param {number} pageNumber
 */
export const formatPageKey = (fileKey, pageNumber) => `${fileKey}/${pageNumber}`;

/** It dispatches `change` after every change, and `save` once the attempt to save that change has ended. */
export class Workspace extends EventTarget {
  /** @type {Layout} */
  layout = {};
  /** @type {Map<number, ScanFile>} */
  files = new Map();
  /** @type {Map<string, ScanPage>} */
  pages = new Map();
  /** @type {Map<number, Error>} By file key. They are not saved, so a reload retries those files. */
  fileErrors = new Map();
  /** @type {Error | undefined} Set once a change could not be saved. */
  storageError;
  /** @type {Map<string, Blob>} */
  #previews = new Map();
  /** @type {{ page: ScanPage, position: Api.SheetPosition }[]} */
  #undoStack = [];
  #controller = new AbortController();
  #limitReads = createLimiter(1);
  #limitEdits = createLimiter(1);
  #pendingSaveCount = 0;

  get hasUnsavedChanges() {
    return this.#pendingSaveCount > 0 || (this.files.size > 0 && Boolean(this.storageError));
  }

  get hasCorrections() {
    return [...this.pages.values()].some((page) => page.isRemoved || Object.keys(page.state.corrections ?? {}).length);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** Return the files that are waiting, being read, or have failed. */
  listUnreadFiles() {
    return [...this.files.values()].filter((file) => !file.pageCount && !file.isRemoved);
  }

  /** Replace the state with the saved one, and resume reading. */
  async load() {
    this.stop();
    try {
      const { settings, files, pages, previews } = await loadRecords();
      this.layout = settings[0]?.layout ?? {};
      this.files = new Map(files.map((file) => [file.key, file]));
      this.pages = new Map(pages.map((page) => [page.key, page]));
      this.#previews = new Map(previews.map(({ key, blob }) => [key, blob]));
    } catch (error) {
      this.storageError = /** @type {Error} */ (error);
    }
    for (const file of this.listUnreadFiles()) this.readFile(file.key);
    this.#notify();
    this.#recheckStalePages();
  }

  /** Abort all requests. Their results are discarded. */
  stop() {
    this.#controller.abort();
    this.#controller = new AbortController();
    this.#undoStack = [];
    this.fileErrors.clear();
  }

  /** Delete all files, also from the browser's storage. The layout stays. */
  clear() {
    this.stop();
    this.files.clear();
    this.pages.clear();
    this.#previews.clear();
    this.storageError = undefined;
    return this.#save({}, ["files", "pages", "previews"]);
  }

  /**
   * @param {InputFile[]} blobs
   * @param {Query} options
   */
  addFiles(blobs, options) {
    const paths = new Set([...this.files.values()].map((file) => file.path));
    const firstKey = Math.max(0, ...this.files.keys()) + 1;
    const files = sortByPath(blobs).map((blob, index) => {
      let path = getFilePath(blob);
      for (let copyNumber = 2; paths.has(path); copyNumber++) path = `${getFilePath(blob)} (${copyNumber})`;
      paths.add(path);
      return { key: firstKey + index, path, blob, options };
    });
    for (const file of files) this.files.set(file.key, file);
    this.#save({ files });
    for (const file of files) this.readFile(file.key);
  }

  /** @param {number} fileKey A file that has not been read. It is queued. */
  async readFile(fileKey) {
    const { signal } = this.#controller;
    if (this.fileErrors.delete(fileKey)) this.#notify();
    try {
      await this.#limitReads(() => this.#readAndStore(fileKey, signal));
    } catch (error) {
      if (signal.aborted || this.files.get(fileKey)?.isRemoved) return;
      this.fileErrors.set(fileKey, /** @type {Error} */ (error));
      this.#notify();
    }
  }

  /** @param {number} fileKey A file that has not been read. */
  removeFile(fileKey) {
    const file = { .../** @type {ScanFile} */ (this.files.get(fileKey)), isRemoved: true };
    this.files.set(fileKey, file);
    this.fileErrors.delete(fileKey);
    this.#save({ files: [file] });
  }

  /**
   * Return whether the files have to be read again for `layout`, which discards their corrections.
   * @param {Layout} layout
   */
  needsRereading(layout) {
    /** @param {Layout} layout */
    const describeFields = ({ template }) => JSON.stringify([template?.name, template?.definition.fields]);
    return describeFields(layout) !== describeFields(this.layout);
  }

  /** @param {Layout} layout */
  setLayout(layout) {
    const needsRereading = this.needsRereading(layout);
    this.layout = layout;
    const settings = [{ key: "settings", layout }];
    if (!needsRereading) {
      this.#save({ settings });
      this.#recheckStalePages();
      return;
    }
    this.stop();
    const files = [...this.files.values()].map((file) => ({ ...file, pageCount: undefined }));
    this.files = new Map(files.map((file) => [file.key, file]));
    this.pages.clear();
    this.#previews.clear();
    this.#save({ settings, files }, ["pages", "previews"]);
    for (const file of this.listUnreadFiles()) this.readFile(file.key);
  }

  /**
   * Apply `edit` to a page, and resolve to the position of the edited cell. Rejects if the server refuses the edit.
   * @param {string} pageKey
   * @param {Api.Edit} edit
   * @param {Api.SheetPosition} position What `undo` returns.
   */
  editPage(pageKey, edit, position) {
    const { signal } = this.#controller;
    return this.#limitEdits(async () => {
      signal.throwIfAborted();
      const page = this.#getPage(pageKey);
      const { sheet, editedCell } = await reviewPage({ ...page.state, edit }, this.layout, signal);
      signal.throwIfAborted();
      this.#pushUndo(page, position);
      this.#storePage({ ...page, ...sheet });
      return editedCell;
    });
  }

  /**
   * @param {string} pageKey
   * @param {Api.SheetPosition} position What `undo` returns.
   */
  removePage(pageKey, position) {
    return this.#limitEdits(async () => {
      const page = this.#getPage(pageKey);
      this.#pushUndo(page, position);
      this.#storePage({ ...page, isRemoved: true });
    });
  }

  /** Revert the latest edit or removal, and resolve to where it was made, if there was one. */
  undo() {
    return this.#limitEdits(async () => {
      const entry = this.#undoStack.pop();
      if (!entry) return;
      this.#storePage(entry.page);
      this.#recheckStalePages();
      return { key: entry.page.key, ...entry.position };
    });
  }

  /**
   * @param {ScanPage} page
   * @param {string} alt
   * @returns {Promise<ImagePreview>}
   */
  async loadPreview({ key, width, height }, alt) {
    const image = await decodeImage(/** @type {Blob} */ (this.#previews.get(key)), alt);
    return { image, width, height };
  }

  /**
   * @param {number} fileKey
   * @param {AbortSignal} signal
   */
  async #readAndStore(fileKey, signal) {
    const file = this.files.get(fileKey);
    if (signal.aborted || !file || file.isRemoved || file.pageCount) return;
    const results = await readPages(file.blob, buildReadQuery(this.layout, file.options), signal);
    const pages = [];
    const previews = [];
    for (const { pageInfo, image, reading } of results) {
      const key = formatPageKey(fileKey, pageInfo.page);
      const { sheet } = await reviewPage({ file: file.path, reading }, this.layout, signal);
      pages.push({ ...pageInfo, ...sheet, key, fileKey });
      previews.push({ key, blob: image });
    }
    if (signal.aborted || this.files.get(fileKey)?.isRemoved) return;
    const readFile = { ...file, pageCount: pages.length };
    this.files.set(fileKey, readFile);
    for (const page of pages) this.pages.set(page.key, page);
    for (const { key, blob } of previews) this.#previews.set(key, blob);
    this.#save({ files: [readFile], pages, previews });
    this.#recheckStalePages();
  }

  /** Repeat the checks of each page that was laid out with other checks. After a failure, its next edit does that. */
  async #recheckStalePages() {
    const { signal } = this.#controller;
    /** @param {ScanPage} page */
    const isStale = (page) => page.layoutVersion !== getLayoutVersion(this.layout);
    for (const { key } of [...this.pages.values()].filter(isStale)) {
      const recheckPage = async () => {
        if (signal.aborted || !isStale(this.#getPage(key))) return;
        const { sheet } = await reviewPage(this.#getPage(key).state, this.layout, signal);
        if (!signal.aborted) this.#storePage({ ...this.#getPage(key), ...sheet });
      };
      await this.#limitEdits(recheckPage).catch(() => {});
    }
  }

  /** @param {string} pageKey */
  #getPage(pageKey) {
    return /** @type {ScanPage} */ (this.pages.get(pageKey));
  }

  /**
   * @param {ScanPage} page
   * @param {Api.SheetPosition} position
   */
  #pushUndo(page, { row, column }) {
    this.#undoStack = [...this.#undoStack, { page, position: { row, column } }].slice(-MAX_UNDO_COUNT);
  }

  /** @param {ScanPage} page */
  #storePage(page) {
    this.pages.set(page.key, page);
    this.#save({ pages: [page] });
  }

  /** @type {typeof saveRecords} */
  #save = async (records, clearedStoreNames) => {
    this.#pendingSaveCount += 1;
    this.#notify();
    try {
      await saveRecords(records, clearedStoreNames);
    } catch (error) {
      this.storageError = /** @type {Error} */ (error);
    }
    this.#pendingSaveCount -= 1;
    this.dispatchEvent(new Event("save"));
  };

  #notify() {
    this.dispatchEvent(new Event("change"));
  }
}
