/** The card for one class of a few-shot model, with its examples. */

import { getModelPath, hasErrorCode, sendRequest } from "../api.js";
import { createActionButton, createPagedList } from "../async-widgets.js";
import { confirmDeletion, showConfirmDialog, showPromptDialog } from "../dialogs.js";
import { removeAndRefocus, runWhenVisible, setChildren, tags } from "../dom.js";
import { setFileHandler } from "../files.js";
import { createThumbnail } from "../images.js";
import { formatCount } from "../messages.js";
import { createFileButton, createNote, createRow } from "../widgets.js";
import { listPathDirectories } from "./class-directories.js";
import { ClassUploader } from "./class-uploader.js";
import {
  buildLabelQuery,
  confirmExampleDeletion,
  DELETION_OPTIONS,
  enqueueMutation,
  NEGATIVE_CLASS_NAME,
} from "./examples.js";
import { recordPhotos } from "./recorder.js";
import { resolveLabel } from "./similar-labels.js";

/** @typedef {Omit<Api.ClassReview, "label"> & { description?: string | null }} ClassState */
/** @typedef {ReturnType<typeof createClassCard>} ClassCard */

const { bdi, div, h2, li, p, section } = tags;
const FIRST_PAGE_SIZE = 16;
const NEXT_PAGE_SIZE = 96;
/** By a class's `needs_more`. */
const HINTS = {
  few_examples: "Add more: five is the least, and ten is better.",
  near_copies: "These are much alike. Add photos that differ.",
  often_confused: "It is often taken for another class. Add more.",
};

/**
 * Return a card that shows no examples until `update` is called.
 * @param {string} modelName
 * @param {string | null} label Null for the negative examples.
 * @param {object} callbacks
 * @param {() => void} callbacks.onChange Called after examples are added or deleted, or the description changes.
 * @param {() => string[]} callbacks.listLabels Returns the labels of all the model's classes.
 * @param {(newLabel?: string) => void} callbacks.onRemove Called after the class is deleted, or renamed to `newLabel`.
 */
export function createClassCard(modelName, label, { onChange, onRemove, listLabels }) {
  const modelPath = getModelPath(modelName);
  const className = label ?? NEGATIVE_CLASS_NAME;
  const emptyText =
    label === null ? "Optional: photos that should get no class" : "No photos yet. Add some, or drop them here.";
  let exampleCount = 0;
  let description = "";

  const countNote = createNote();
  const hint = p({ className: "hint" });
  const exampleList = createPagedList("grid dense", loadExamples);
  const descriptionNote = div();
  const uploader = new ClassUploader(modelName, label, onChange);
  const deletionNote = div();
  const node = section(
    { className: "card compact", ariaLabel: className },
    createRow(
      div({ className: "grow" }, h2(bdi(className)), countNote),
      label !== null &&
        createActionButton("Rename", renameClass, { className: "small", ariaLabel: `Rename ${className}` }),
      createActionButton("Delete", deleteClass, { className: "small", ariaLabel: `Delete ${className}` }),
    ),
    descriptionNote,
    hint,
    exampleList.node,
    createRow(
      createFileButton("Add photos", confirmAndUpload),
      createActionButton("Use the camera", () => recordPhotos(`Photos of ${className}`).then(confirmAndUpload)),
      label !== null && createActionButton("Describe", describeClass),
    ),
    deletionNote,
    uploader.nodes,
  );

  /** The server creates a class with its first example or its description. */
  const isStoredOrUploading = () => card.wasStored || uploader.isUploading;

  /**
   * @param {boolean | undefined} isNextPage
   * @param {AbortSignal} signal
   * @returns {Promise<{ items: HTMLElement[], next?: boolean }>}
   */
  async function loadExamples(isNextPage, signal) {
    if (!exampleCount) return { items: [] };
    const offset = isNextPage ? exampleList.list.children.length : 0;
    const query = { ...buildLabelQuery(label), offset, limit: isNextPage ? NEXT_PAGE_SIZE : FIRST_PAGE_SIZE };
    /** @type {Api.ExampleList} */
    const { details, total } = await sendRequest(`${modelPath}/examples`, { query, signal });
    return { items: details.map((example) => renderExample(example.image)), next: offset + details.length < total };
  }

  /** @param {string} examplePath */
  function renderExample(examplePath) {
    async function deleteExample() {
      if (!(await confirmExampleDeletion(examplePath, className))) return;
      /** @type {Api.Deletion} */
      const deletion = await sendRequest(examplePath, { method: "DELETE" });
      const snapshotNames = deletion.kept_by.join(" and ");
      setChildren(
        deletionNote,
        snapshotNames && createNote(`The picture stays in the snapshot ${snapshotNames}, until that is deleted.`),
      );
      removeAndRefocus(item);
      exampleCount -= 1;
      onChange();
    }

    const buttonProperties = { className: "corner-button", ariaLabel: `Delete this example of ${className}` };
    const item = li(
      createThumbnail(examplePath, `An example of ${className}`),
      createActionButton("×", deleteExample, buttonProperties),
    );
    return item;
  }

  /**
   * Upload `files`. If they come from several directories, which are probably several classes, ask first.
   * @param {InputFile[]} files
   */
  async function confirmAndUpload(files) {
    const directoryCount = countDirectories(files);
    if (directoryCount > 1) {
      const title = `Add ${formatCount(files.length, "photo")} to ${className}?`;
      const warning = `They come from ${directoryCount} folders. If each folder is a class, use “Add a folder of classes” instead.`;
      if (!(await showConfirmDialog(title, warning, "Add them all"))) return;
    }
    uploader.uploadFiles(files);
  }

  async function describeClass() {
    const text = await showPromptDialog(`Describe ${className}`, "Description", "Save", {
      description: createNote("Say in English what its photos show. Leave it empty to use the class's name."),
      value: description,
      required: false,
    });
    if (text === null) return;
    await enqueueMutation(`${modelPath}/classes`, { method: "PUT", query: { label, description: text } });
    onChange();
  }

  async function renameClass() {
    const text = await showPromptDialog("Rename the class", "New name", "Rename", { value: className });
    if (!text || text === label) return;
    const otherLabels = listLabels().filter((otherLabel) => otherLabel !== label);
    const newLabel = await resolveLabel(text, otherLabels);
    if (!newLabel || newLabel === label) return;
    const path = `${modelPath}/classes`;
    const query = { label, to: newLabel };
    try {
      if (isStoredOrUploading()) await enqueueMutation(path, { method: "PATCH", query }).catch(ignoreUnknownClass);
    } catch (error) {
      if (!hasErrorCode(error, "class_exists")) throw error;
      const consequence = "There is a class of that name already. The two would become one.";
      if (!(await showConfirmDialog(`Merge into ${newLabel}?`, consequence, "Merge"))) return;
      await enqueueMutation(path, { method: "PATCH", query: { ...query, merge: true } });
    }
    onRemove(newLabel);
  }

  async function deleteClass() {
    if (isStoredOrUploading()) {
      if (!(await confirmDeletion(`Delete ${className}?`, "Its photos go too, except from snapshots."))) return;
      const query = buildLabelQuery(label);
      await enqueueMutation(`${modelPath}/classes`, { ...DELETION_OPTIONS, query }).catch(ignoreUnknownClass);
    }
    onRemove();
  }

  /**
   * Show the class's current state, and reload the examples if their count changed.
   * @param {ClassState} [state] Undefined if the server does not have this class.
   * @param {boolean} [forceReload] Reload the examples even if their count is unchanged.
   */
  function update(state, forceReload = false) {
    const newExampleCount = state?.examples ?? 0;
    if (forceReload || newExampleCount !== exampleCount) runWhenVisible(node, exampleList.reload);
    exampleCount = newExampleCount;
    description = state?.description ?? "";
    card.wasStored = label === null ? exampleCount > 0 : state !== undefined;
    countNote.textContent = exampleCount ? formatCount(exampleCount, "photo") : emptyText;
    setChildren(descriptionNote, description && p("“", bdi(description), "”"));
    hint.textContent = label !== null && state ? getHint(state) : "";
  }

  // `wasStored` says whether the server had this class at the last `update`.
  const card = { node: setFileHandler(node, confirmAndUpload), uploader, update, wasStored: false };
  update();
  return card;
}

/** @param {ClassState} state */
function getHint({ examples, needs_more: needsMore, uses_name: usesName }) {
  if (examples > 0) return needsMore && HINTS[needsMore];
  return usesName ? "It is recognised from its words alone." : "It is not recognised yet. Add photos.";
}

/**
 * Rethrow `error` unless the class or its model does not exist, which is the case if all its uploads failed.
 * @param {unknown} error
 */
function ignoreUnknownClass(error) {
  if (!hasErrorCode(error, "unknown_class", "unknown_model")) throw error;
}

/** @param {InputFile[]} files */
function countDirectories(files) {
  const directories = files.map((file) => listPathDirectories(file).join("/"));
  return new Set(directories.filter(Boolean)).size;
}
