/** Collects the files that the user selects, drops or pastes, and maps elements to their file handlers. */

const IMAGE_FILE_NAME =
  /\.(jpe?g|jfif|png|webp|avif|hei[cf]|jxl|tiff?|gif|bmp|pgm|pdf|dng|cr[23]|nef|arw|raf|orf|rw2|pef)$/i;
/** In lower case, as `app/runtime/image_files.py` has them. They hold thumbnails, deleted files or old versions. */
const IGNORED_DIRECTORY_NAMES = new Set([
  "__macosx",
  "@eadir",
  "@__thumb",
  "system volume information",
  "#recycle",
  "#snapshot",
  "@sharesnap",
  "@recycle",
  "@recently-snapshot",
  "$recycle.bin",
  "recycler",
  "~snapshot",
  "network trash folder",
  "backups.backupdb",
]);
/** Orders the digits in a text by their value. */
export const NATURAL_COLLATOR = new Intl.Collator("en", { numeric: true });

/** @type {WeakMap<Node, FileHandler | undefined>} */
const fileHandlers = new WeakMap();

/**
 * Send the files that are dropped or pasted inside `element` to `handler`, and return `element`. The innermost handler
 * receives them.
 * @template {HTMLElement} Target
 * @param {Target} element
 * @param {FileHandler | undefined} handler Undefined removes the handler.
 */
export function setFileHandler(element, handler) {
  fileHandlers.set(element, handler);
  return element;
}

/**
 * Return the file handler of `element` itself, if it has one.
 * @param {Node} element
 */
export const getFileHandler = (element) => fileHandlers.get(element);

/**
 * Return the path of `file` from the selected or dropped directory, or else its name.
 * @param {InputFile} file
 */
export const getFilePath = (file) => file.relativePath || file.name;

/**
 * Return `files` by path in natural order: `scan2` precedes `scan10`, and a directory's files stay together.
 * @param {InputFile[]} files
 */
export const sortByPath = (files) => files.toSorted((a, b) => comparePaths(getFilePath(a), getFilePath(b)));

/**
 * @param {string} firstPath
 * @param {string} secondPath
 */
function comparePaths(firstPath, secondPath) {
  const firstSegments = firstPath.split("/");
  const secondSegments = secondPath.split("/");
  const orders = firstSegments.map((segment, index) => NATURAL_COLLATOR.compare(segment, secondSegments[index] ?? ""));
  return orders.find(Boolean) ?? firstSegments.length - secondSegments.length;
}

/** @param {string} name Of a file or a directory below the selected one. */
const isIgnoredName = (name) => name.startsWith(".") || IGNORED_DIRECTORY_NAMES.has(name.toLowerCase());

/** @param {InputFile} file */
function isDirectoryImage({ name, relativePath }) {
  if (!relativePath) return false;
  return IMAGE_FILE_NAME.test(name) && !relativePath.split("/").slice(1).some(isIgnoredName);
}

/**
 * Return the files that were selected individually, in their order, and then the images that came from directories,
 * sorted by path. Browsers list a directory in any order, with its videos and hidden files.
 * @param {InputFile[]} files
 */
function filterImageFiles(files) {
  const individualFiles = files.filter((file) => !file.relativePath);
  const directoryImages = files.filter(isDirectoryImage);
  return [...individualFiles, ...sortByPath(directoryImages)];
}

/**
 * Return the files that are selected in a file input.
 * @param {HTMLInputElement} input
 */
export function getSelectedFiles(input) {
  const files = [...(input.files ?? [])];
  return filterImageFiles(files.map((file) => Object.assign(file, { relativePath: file.webkitRelativePath })));
}

/**
 * Resolve to the files of a drop or paste event, with directories expanded recursively, and to the paths in those
 * directories that the browser could not read.
 * Call it during the event: the browser empties `dataTransfer` afterwards.
 * @param {DataTransfer} dataTransfer
 */
export async function readTransferredFiles(dataTransfer) {
  /** @type {string[]} */
  const unreadablePaths = [];
  const fileLists = [...dataTransfer.items].map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? listReadableFiles(entry, unreadablePaths) : (item.getAsFile() ?? []);
  });
  const files = filterImageFiles((await Promise.all(fileLists)).flat());
  return { files, unreadablePaths };
}

/**
 * Like `listEntryFiles`, but if `entry` cannot be read, add it to `unreadablePaths` and resolve to no files.
 * @param {FileSystemEntry} entry
 * @param {string[]} unreadablePaths
 */
function listReadableFiles(entry, unreadablePaths) {
  return listEntryFiles(entry, unreadablePaths).catch(() => {
    unreadablePaths.push(entry.fullPath.slice(1));
    return [];
  });
}

/**
 * Resolve to the file that `entry` is, or to all files under it if it is a directory.
 * @param {FileSystemEntry} entry
 * @param {string[]} unreadablePaths Receives the paths under `entry` that could not be read.
 * @returns {Promise<InputFile[]>}
 */
async function listEntryFiles(entry, unreadablePaths) {
  // Chromium does not expose the entry classes, so `instanceof` cannot narrow these types.
  if (entry.isFile) {
    const fileEntry = /** @type {FileSystemFileEntry} */ (entry);
    const file = await new Promise((resolve, reject) => fileEntry.file(resolve, reject));
    return [Object.assign(file, { relativePath: entry.fullPath.slice(1) })];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  while (true) {
    // `readEntries` returns one batch per call, and an empty batch at the end.
    const childEntries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!childEntries.length) return files;
    for (const childEntry of childEntries) {
      if (!isIgnoredName(childEntry.name)) files.push(...(await listReadableFiles(childEntry, unreadablePaths)));
    }
  }
}
