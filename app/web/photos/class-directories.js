/** Maps the files of a directory tree to classes, by the names of their directories. */

import { showConfirmDialog } from "../dialogs.js";
import { tags } from "../dom.js";
import { formatCount } from "../messages.js";
import { createNote } from "../widgets.js";
import { findSimilarLabel } from "./similar-labels.js";

const { bdi, li, ul } = tags;

/**
 * Return the directories of the path of `file`, outermost first.
 * @param {InputFile} file
 */
export const listPathDirectories = (file) => (file.relativePath ?? "").split("/").slice(0, -1);

/**
 * Return the first depth at which the paths of `files` diverge, or the last depth if they are in one directory.
 * @param {InputFile[]} files
 */
function findClassDepth(files) {
  const paths = files.map(listPathDirectories);
  const maxDepth = paths.reduce((depth, path) => Math.max(depth, path.length - 1), 0);
  for (let depth = 0; depth < maxDepth; depth++) {
    const names = new Set(paths.flatMap((path) => path[depth] ?? []));
    if (names.size > 1) return depth;
  }
  return maxDepth;
}

/**
 * Group `files` by class directory. A directory that is named like one of `existingLabels` gets that label. Files
 * outside any class directory are omitted.
 * @param {InputFile[]} files
 * @param {string[]} existingLabels
 */
export function groupByClassDirectory(files, existingLabels) {
  const classDepth = findClassDepth(files);
  const filesByDirectory = Map.groupBy(files, (file) => listPathDirectories(file)[classDepth]?.normalize().trim());
  /** @type {Map<string, InputFile[]>} */
  const filesByLabel = new Map();
  for (const [directory, classFiles] of filesByDirectory) {
    if (!directory) continue;
    const label = findSimilarLabel(directory, [...existingLabels, ...filesByLabel.keys()]) ?? directory;
    filesByLabel.set(label, [...(filesByLabel.get(label) ?? []), ...classFiles]);
  }
  return filesByLabel;
}

/**
 * List the classes in `filesByLabel`, and resolve to whether the user confirmed adding them to `modelName`.
 * @param {string} modelName
 * @param {Map<string, InputFile[]>} filesByLabel
 * @param {number} totalFileCount Includes the files that have no class.
 */
export function confirmClassImport(modelName, filesByLabel, totalFileCount) {
  const items = [...filesByLabel].map(([label, files]) => li(bdi(label), ` (${files.length})`));
  const skippedCount = totalFileCount - [...filesByLabel.values()].flat().length;
  const content = [
    ul({ className: "chips" }, items),
    skippedCount > 0 && createNote(`Left out: ${formatCount(skippedCount, "photo")} in no class's folder.`),
  ];
  const title = `Add ${formatCount(filesByLabel.size, "class", "classes")} to ${modelName}?`;
  return showConfirmDialog(title, content, "Add the photos");
}
