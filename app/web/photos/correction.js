/** Corrects a few-shot model's prediction, by storing the photo as an example of its true class. */

import { ApiError, getModelPath, sendRequest } from "../api.js";
import { createActionButton, createFileError } from "../async-widgets.js";
import { showConfirmDialog, showPromptDialog } from "../dialogs.js";
import { tags } from "../dom.js";
import { createNote, createRow, createStack } from "../widgets.js";
import { addExamples, hasLabelConflict, NEGATIVE_CLASS_NAME } from "./examples.js";
import { resolveLabel } from "./similar-labels.js";

const { bdi, div } = tags;

/**
 * Return `storeCorrection`, and a node that lists the failed corrections. Each can be retried, and one that failed for
 * lack of a key is retried when the key changes.
 * @param {() => void} onChange Called after a correction is stored.
 */
export function createCorrectionWriter(onChange) {
  const node = createStack();

  /**
   * @param {string} modelName
   * @param {InputFile} file
   * @param {string | null} label Null for a negative example.
   */
  async function storeCorrection(modelName, file, label) {
    try {
      if (await storeExample(modelName, file, label)) onChange();
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      node.append(createFileError(file.name, error, () => storeCorrection(modelName, file, label)));
      node.scrollIntoView({ block: "nearest" });
    }
  }

  return { node, storeCorrection };
}

/**
 * Store `file` as an example of `label`. Resolve to false if it has another label, which the user keeps.
 * @param {string} modelName
 * @param {InputFile} file
 * @param {string | null} label
 */
async function storeExample(modelName, file, label) {
  // This fails if the model was deleted or the key is another collection's. An upload would create the model.
  await sendRequest(`${getModelPath(modelName)}/classes`);
  const [result] = await addExamples(modelName, label, [file]);
  if (result.error) throw new ApiError(result.error);
  if (!hasLabelConflict(result)) return true;
  const explanation = `This photo is already an example of ${result.stored_label ?? NEGATIVE_CLASS_NAME}.`;
  if (!(await showConfirmDialog(`Move it to ${label ?? NEGATIVE_CLASS_NAME}?`, explanation, "Move it"))) return false;
  await addExamples(modelName, label, [file], { relabel: true });
  return true;
}

/**
 * Ask for a class, suggesting `labels`. Resolve to its label, or to null if the user cancels.
 * @param {string[]} labels
 * @param {string} confirmLabel
 */
export async function promptForLabel(labels, confirmLabel) {
  const text = await showPromptDialog("What does it show?", "Class", confirmLabel, { suggestions: labels });
  return text ? resolveLabel(text, labels) : null;
}

/**
 * Return a button for each candidate of `prediction`, one for another class, and one for a negative example.
 * @param {Api.Prediction} prediction
 * @param {string[]} labels All of the model's classes.
 * @param {(label: string | null) => Promise<void>} onCorrect
 */
export function createCorrectionButtons(prediction, labels, onCorrect) {
  async function promptAndCorrect() {
    const label = await promptForLabel(labels, "Add it as an example");
    if (label) await onCorrect(label);
  }

  const buttons = createRow(
    prediction.candidates.map(({ label }) =>
      createActionButton(bdi(label), () => onCorrect(label), { className: "small", ariaLabel: `It is ${label}` }),
    ),
    createActionButton("Another class", promptAndCorrect, { className: "small" }),
    createActionButton(NEGATIVE_CLASS_NAME, () => onCorrect(null), { className: "small" }),
  );
  return div({ className: "stack tight" }, createNote("Teach it what this photo shows:"), buttons);
}
