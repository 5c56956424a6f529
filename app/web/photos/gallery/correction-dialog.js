/** The dialog that shows one photo of the gallery, and asks for its true label. */

import { createAsyncPanel } from "../../async-widgets.js";
import { showDialog } from "../../dialogs.js";
import { tags } from "../../dom.js";
import { getFilePath } from "../../files.js";
import { createAnnotatedImage, loadPreview } from "../../images.js";
import { createNote, createScoreChart } from "../../widgets.js";
import { promptForLabel } from "../correction.js";
import { NEGATIVE_CLASS_NAME } from "../examples.js";

/** @import { GalleryItem } from "./items.js" */

const { bdi, button, div, input, label } = tags;

/**
 * Resolve to the user's label for `item` and whether to store it as an example, or to null if the user cancels.
 * A null label is "none of these".
 * @param {GalleryItem} item
 * @param {string[]} labels The classes to suggest.
 * @param {string} [fewShotName] The model that can store the example.
 * @returns {Promise<{ label: string | null, shouldTeach: boolean } | null>}
 */
export async function showCorrectionDialog({ file, result }, labels, fewShotName) {
  const candidates = result?.prediction?.candidates ?? [];
  const previewPanel = createAsyncPanel({ className: "gallery-preview" });
  previewPanel.run("Opening the photo", (signal) => loadPreview(file, signal).then(createAnnotatedImage));
  const teachCheckbox = input({ type: "checkbox", checked: Boolean(fewShotName) });
  const content = [
    div(previewPanel.node, createNote(bdi(getFilePath(file)))),
    createScoreChart(candidates),
    fewShotName && label({ className: "checkbox-label" }, teachCheckbox, `Also teach it to ${fewShotName}`),
  ];
  const candidateButtons = candidates.map((candidate, index) =>
    button({ value: String(index), ariaLabel: `It is ${candidate.label}` }, bdi(candidate.label)),
  );
  const buttons = [
    ...candidateButtons,
    button({ value: "other" }, "Another class"),
    button({ value: "none" }, NEGATIVE_CLASS_NAME),
  ];
  const choice = await showDialog("What does it show?", content, buttons);
  const shouldTeach = teachCheckbox.checked;
  if (!choice) return null;
  if (choice === "none") return { label: null, shouldTeach };
  if (choice !== "other") return { label: candidates[Number(choice)].label, shouldTeach };
  const typedLabel = await promptForLabel(labels, "Use this class");
  return typedLabel ? { label: typedLabel, shouldTeach } : null;
}
