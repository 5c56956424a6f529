/** The gallery on the Classify screen, which classifies many photos and records the user's corrections. */

import { ApiError, getStoredKey } from "../../api.js";
import { createActionButton, createAsyncPanel, createFileError } from "../../async-widgets.js";
import { showConfirmDialog } from "../../dialogs.js";
import { setChildren, tags, warnBeforeUnload } from "../../dom.js";
import { getFilePath } from "../../files.js";
import { formatCount } from "../../messages.js";
import { createBar, createCard, createNote, createRow, createSpinner, createStack } from "../../widgets.js";
import { splitIntoBatches } from "../batches.js";
import { predictBatch } from "../predictor.js";
import { getModelChangeCount } from "../recent-model.js";
import { showCorrectionDialog } from "./correction-dialog.js";
import { downloadItems } from "./download.js";
import { createGroupList } from "./group-list.js";
import { groupItems } from "./items.js";

/** @import { Predictor } from "../predictor.js" */
/** @import { GalleryItem } from "./items.js" */

const { div, h2 } = tags;

/**
 * Return a gallery that is hidden while it has no files.
 * @param {object} callbacks
 * @param {(modelName: string, file: InputFile, label: string | null) => Promise<void>} callbacks.storeCorrection
 * @param {() => Child} callbacks.renderAlternatives Returns the actions to show above the uncertain photos.
 */
export function createGallery({ storeCorrection, renderAlternatives }) {
  /** @type {GalleryItem[]} */
  let items = [];
  /** @type {Predictor | undefined} */
  let predictor;
  /** The `identifyPredictor` value of the items' results. */
  let resultsId = "";
  let hasUnsavedCorrections = false;
  let hasTaughtModel = false;
  warnBeforeUnload(() => hasUnsavedCorrections);

  const title = h2();
  const progressPanel = createAsyncPanel();
  const errorList = createStack();
  const groupList = createGroupList(correctItem, renderAlternatives);
  const reclassifyButton = createActionButton("Classify again", async () => reclassifyItems());
  const header = createCard(
    createRow(
      div({ className: "grow gallery-title" }, title, createNote("Click a photo to correct it.")),
      reclassifyButton,
      createActionButton("Download for Excel", () => downloadTable("xlsx"), { className: "primary" }),
      createActionButton("Download CSV", () => downloadTable("csv")),
      createActionButton("Clear", clearItems),
    ),
    progressPanel.node,
    errorList,
  );
  const node = div({ className: "stack", hidden: true }, header, groupList.node);

  const listPendingItems = () => items.filter((item) => !item.result);

  function render() {
    node.hidden = items.length === 0;
    title.textContent = formatCount(items.length, "photo");
    reclassifyButton.hidden = !hasTaughtModel;
    if (predictor) groupList.showGroups(groupItems(items, !predictor.model));
  }

  /** @param {InputFile[]} files Those that the gallery already has are skipped. */
  function addFiles(files) {
    const knownIds = new Set(items.map((item) => identifyFile(item.file)));
    const newFiles = files.filter((file) => file.isPasted || !knownIds.has(identifyFile(file)));
    items = [...items, ...newFiles.map((file) => ({ file }))];
    classifyPendingItems();
    header.scrollIntoView({ block: "nearest" });
  }

  /** @param {Predictor | undefined} newPredictor Undefined pauses the classification. */
  function setPredictor(newPredictor) {
    predictor = newPredictor;
    if (predictor && identifyPredictor(predictor) !== resultsId) {
      resultsId = identifyPredictor(predictor);
      reclassifyItems();
    } else {
      classifyPendingItems();
    }
  }

  /** Discard the predictions and request new ones. The corrections stay. */
  function reclassifyItems() {
    for (const item of items) item.result = undefined;
    hasTaughtModel = false;
    setChildren(errorList);
    classifyPendingItems();
  }

  function classifyPendingItems() {
    render();
    const requestPredictor = predictor;
    if (!requestPredictor) return progressPanel.show();
    progressPanel.run("", async (signal) => {
      /** @param {Child} content */
      const showProgress = (content) => setChildren(progressPanel.node, content);
      const pendingItems = listPendingItems();
      for (const files of splitIntoBatches(pendingItems.map((item) => item.file))) {
        showProgress(renderProgress(items.length - pendingItems.length, items.length));
        const results = await predictBatch(requestPredictor, files, { signal, showProgress });
        signal.throwIfAborted();
        for (const [index, item] of pendingItems.splice(0, files.length).entries()) setResult(item, results[index]);
        render();
      }
      return null;
    });
  }

  /**
   * @param {GalleryItem} item
   * @param {Api.BatchResult} result
   */
  function setResult(item, result) {
    item.result = result;
    if (result.error) errorList.append(createFileError(getFilePath(item.file), new ApiError(result.error)));
  }

  /** @param {GalleryItem} item */
  async function correctItem(item) {
    const model = predictor?.model;
    const fewShotName = model?.origin === "taught" ? model.name : undefined;
    const correctedLabels = items.flatMap(({ correction }) => correction ?? []);
    const labels = [...new Set([...(predictor?.labels ?? []), ...correctedLabels])];
    const choice = await showCorrectionDialog(item, labels, fewShotName);
    if (!choice) return;
    const shownItems = groupItems(items, !model).flatMap((group) => group.items);
    const nextItem = shownItems[shownItems.indexOf(item) + 1];
    item.correction = choice.label;
    hasUnsavedCorrections = true;
    hasTaughtModel ||= choice.shouldTeach;
    render();
    groupList.focusItem(nextItem ?? item);
    if (fewShotName && choice.shouldTeach) await storeCorrection(fewShotName, item.file, choice.label);
  }

  /** @param {"csv" | "xlsx"} format */
  async function downloadTable(format) {
    const pendingCount = listPendingItems().length;
    const warning = `${formatCount(pendingCount, "photo is", "photos are")} not classified yet. Each gets a row with a note.`;
    if (pendingCount > 0 && !(await showConfirmDialog("Some photos are missing", warning, "Download anyway"))) return;
    await downloadItems(items, format);
    hasUnsavedCorrections = false;
  }

  async function clearItems() {
    if (hasUnsavedCorrections) {
      const warning = "Your corrections have not been downloaded.";
      if (!(await showConfirmDialog("Clear the photos?", warning, "Clear", { isDestructive: true }))) return;
    }
    items = [];
    hasUnsavedCorrections = false;
    reclassifyItems();
  }

  return { node, addFiles, setPredictor, hasFiles: () => items.length > 0 };
}

/** @param {InputFile} file */
const identifyFile = (file) =>
  JSON.stringify([getFilePath(file), file.size, file instanceof File && file.lastModified]);

/**
 * Return a value that changes when the predictions of `predictor` are outdated: with another model or other labels,
 * and for a few-shot model also with another key or a change on the Teach screen.
 * @param {Predictor} predictor
 */
function identifyPredictor({ path, query, model }) {
  const fewShotState = model?.origin === "taught" && [getStoredKey(), getModelChangeCount()];
  return JSON.stringify([path, query, fewShotState]);
}

/**
 * @param {number} finishedCount
 * @param {number} totalCount
 */
const renderProgress = (finishedCount, totalCount) => [
  createSpinner(`Classified ${finishedCount} of ${totalCount}`),
  createBar(finishedCount / totalCount),
];
