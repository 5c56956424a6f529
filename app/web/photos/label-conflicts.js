/** Asks whether uploaded photos that are already examples of other classes should move to this class. */

import { setChildren, tags } from "../dom.js";
import { formatCount } from "../messages.js";
import { createNotice } from "../widgets.js";
import { NEGATIVE_CLASS_NAME } from "./examples.js";

/** @typedef {{ file: InputFile, result: Api.AddedExample }} LabelConflict */

const { b, bdi, button, div, p } = tags;
const MAX_LISTED_CLASSES = 5;

/**
 * Return an empty notice, `addConflict` to add a file to it, and `listConflicts`.
 * @param {string} className The class that the files were uploaded to.
 * @param {FileHandler} onMove Receives the files once the user agrees to move them.
 */
export function createConflictNotice(className, onMove) {
  const node = div({ role: "status" });
  /** @type {Map<string | undefined, LabelConflict>} */
  const conflictsByExampleId = new Map();
  const listConflicts = () => [...conflictsByExampleId.values()];

  /**
   * @param {InputFile} file
   * @param {Api.AddedExample} result
   */
  function addConflict(file, result) {
    conflictsByExampleId.set(result.id, { file, result });
    const conflicts = listConflicts();
    const pronoun = conflicts.length === 1 ? "it" : "them";
    const question = p(
      `${formatCount(conflicts.length, "photo is", "photos are")} already in `,
      listStoredClasses(conflicts),
      `. Move ${pronoun} to `,
      b(bdi(className)),
      "?",
    );
    const moveButton = button({ className: "small", onclick: moveExamples }, `Move ${pronoun} here`);
    const leaveButton = button({ className: "small", onclick: clearConflicts }, `Leave ${pronoun}`);
    setChildren(node, createNotice(question, moveButton, leaveButton));
  }

  function moveExamples() {
    const files = listConflicts().map((conflict) => conflict.file);
    clearConflicts();
    onMove(files);
  }

  function clearConflicts() {
    conflictsByExampleId.clear();
    setChildren(node);
  }

  return { node, addConflict, listConflicts };
}

/** @param {LabelConflict[]} conflicts */
function listStoredClasses(conflicts) {
  const groups = [...Map.groupBy(conflicts, ({ result }) => result.stored_label ?? NEGATIVE_CLASS_NAME)];
  const listedClasses = groups
    .slice(0, MAX_LISTED_CLASSES)
    .map(([label, group], index) => [index > 0 && ", ", b(bdi(label)), groups.length > 1 && ` (${group.length})`]);
  const unlistedCount = groups.length - listedClasses.length;
  return [listedClasses, unlistedCount > 0 && ` and ${formatCount(unlistedCount, "more class", "more classes")}`];
}
