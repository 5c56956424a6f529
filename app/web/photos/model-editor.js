/** The editor of one few-shot model: a card for each class, its review and its snapshots. */

import { getModelPath, hasErrorCode, sendRequest } from "../api.js";
import { createAsyncPanel } from "../async-widgets.js";
import { setChildren, tags } from "../dom.js";
import { createUndoNotice } from "../undo.js";
import {
  createCard,
  createColumns,
  createField,
  createFileButton,
  createForm,
  createNote,
  createRow,
  createStack,
  createTextInput,
} from "../widgets.js";
import { createClassCard } from "./class-card.js";
import { confirmClassImport, groupByClassDirectory } from "./class-directories.js";
import { EMBEDDING_TIMEOUT_SECONDS } from "./examples.js";
import { recordModelChange } from "./recent-model.js";
import { createReviewCards } from "./review.js";
import { resolveLabel } from "./similar-labels.js";
import { createSnapshotsCard } from "./snapshots.js";

/** @import { ClassCard } from "./class-card.js" */

/** @type {Api.Review} */
const EMPTY_REVIEW = {
  classes: [],
  negatives: 0,
  metrics: null,
  confusions: [],
  suspects: [],
  untested: [],
  class_names: "unavailable",
};
const PENDING_POLL_INTERVAL_MS = 10_000;

/**
 * Return an editor for the model `modelName`. It shows no stored class until `refresh` is called.
 * @param {string} modelName
 */
export function createModelEditor(modelName) {
  /** @type {Map<string, ClassCard>} */
  const cardsByLabel = new Map();
  const cardList = createStack();
  const listLabels = () => [...cardsByLabel.keys()];
  const onChange = () => handleChange();
  const negativesCard = createClassCard(modelName, null, { onChange, onRemove: onChange, listLabels });
  const labelInput = createTextInput();
  const addButton = tags.button({ className: "primary" }, "Add the class");
  const importHint = tags.p({ className: "hint", role: "status" });
  const newClassCard = createCard(
    createForm("row", addClass, createField("A new class", labelInput), addButton),
    createRow(
      createFileButton("Add a folder of classes", importClasses, { webkitdirectory: true }),
      createNote("Each folder in it becomes a class."),
    ),
    importHint,
  );
  const sidePanel = createAsyncPanel();
  const undoNotice = createUndoNotice();
  const reviewContext = { modelName, onChange, offerUndo: undoNotice.offerUndo };
  /** @type {number | undefined} */
  let pollTimer;

  /** @param {string} label */
  function getOrCreateCard(label) {
    const existingCard = cardsByLabel.get(label);
    if (existingCard) return existingCard;

    /** @param {string} [newLabel] */
    function onRemove(newLabel) {
      removeCard(label);
      undoNotice.clearUndo(); // an undo could recreate the class under its old label
      if (newLabel) card.uploader.transferTo(getOrCreateCard(newLabel).uploader);
      handleChange();
    }

    const card = createClassCard(modelName, label, { onChange, onRemove, listLabels });
    cardsByLabel.set(label, card);
    cardList.append(card.node);
    return card;
  }

  /** @param {string | null} label */
  const getUploader = (label) => (label === null ? negativesCard : getOrCreateCard(label)).uploader;

  /** @param {string} label */
  function removeCard(label) {
    cardsByLabel.get(label)?.node.remove();
    cardsByLabel.delete(label);
  }

  async function addClass() {
    const label = await resolveLabel(labelInput.value, listLabels());
    if (label === null) return;
    if (label) getOrCreateCard(label).node.scrollIntoView({ block: "nearest" });
    labelInput.value = "";
  }

  /**
   * After a confirmation, upload each of `files` to the class that is named like its directory.
   * @param {InputFile[]} files
   */
  async function importClasses(files) {
    const filesByLabel = groupByClassDirectory(files, listLabels());
    setChildren(importHint, !filesByLabel.size && "Drop photos on a class, or drop a folder that has photos in it.");
    if (!filesByLabel.size) return importHint.scrollIntoView({ block: "nearest" });
    if (!(await confirmClassImport(modelName, filesByLabel, files.length))) return;
    for (const [label, classFiles] of filesByLabel) getUploader(label).uploadFiles(classFiles);
  }

  /**
   * Move the empty classes and the failed uploads to the editor of the renamed model.
   * @param {{ getUploader: typeof getUploader }} successor
   */
  function transferTo(successor) {
    for (const label of [...listLabels(), null]) getUploader(label).transferTo(successor.getUploader(label));
  }

  /** @param {{ forceReload?: boolean }} [options] See `refresh`. */
  function handleChange(options) {
    recordModelChange(modelName);
    refresh(options);
  }

  /**
   * @param {Api.Review} review
   * @param {Api.ClassList["classes"]} classes
   * @param {boolean} forceReload
   */
  function updateCards(review, classes, forceReload) {
    const storedLabels = new Set(review.classes.map((classReview) => classReview.label));
    for (const [label, card] of cardsByLabel) {
      if (!card.wasStored || storedLabels.has(label)) continue;
      if (card.uploader.hasFailures) card.update();
      else removeCard(label);
    }
    const descriptionsByLabel = new Map(classes.map(({ label, description }) => [label, description]));
    for (const { label, ...state } of review.classes) {
      getOrCreateCard(label).update({ ...state, description: descriptionsByLabel.get(label) }, forceReload);
    }
    negativesCard.update({ examples: review.negatives, needs_more: null, uses_name: false }, forceReload);
  }

  /**
   * Fetch the model's state, and update the class cards to match. It repeats while the class names are pending.
   * @param {{ forceReload?: boolean }} [options] Set `forceReload` if examples may differ although their counts do not.
   */
  function refresh({ forceReload = false } = {}) {
    clearTimeout(pollTimer);
    if (forceReload) undoNotice.clearUndo();
    sidePanel.run(sidePanel.node.hasChildNodes() ? "" : "Loading", async (signal) => {
      const { review, classes, snapshots } = await fetchModelState(modelName, signal);
      signal.throwIfAborted();
      updateCards(review, classes, forceReload);
      if (review.class_names === "pending") {
        pollTimer = setTimeout(() => node.isConnected && refresh(), PENDING_POLL_INTERVAL_MS);
      }
      return [
        undoNotice.node,
        createReviewCards(review, reviewContext),
        snapshots && createSnapshotsCard(modelName, snapshots, () => handleChange({ forceReload: true })),
      ];
    });
  }

  const node = createColumns(createStack(cardList, newClassCard, negativesCard.node), sidePanel.node);
  return { node, refresh, importClasses, getUploader, transferTo };
}

/**
 * Resolve to a model's review, classes and snapshots. If the server does not have the model yet, `snapshots` is null.
 * @param {string} modelName
 * @param {AbortSignal} signal
 */
async function fetchModelState(modelName, signal) {
  const modelPath = getModelPath(modelName);
  const options = { signal, timeoutSeconds: EMBEDDING_TIMEOUT_SECONDS };
  /** @type {[Promise<Api.Review>, Promise<Api.ClassList>, Promise<Api.SnapshotList>]} */
  const requests = [
    sendRequest(`${modelPath}/review`, options),
    sendRequest(`${modelPath}/classes`, options),
    sendRequest(`${modelPath}/snapshots`, options),
  ];
  try {
    const [review, { classes }, { snapshots }] = await Promise.all(requests);
    return { review, classes, snapshots };
  } catch (error) {
    if (!hasErrorCode(error, "unknown_model")) throw error;
    return { review: EMPTY_REVIEW, classes: [], snapshots: null };
  }
}
