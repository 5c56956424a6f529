/** The Teach screen, which creates, selects, renames, exports and deletes few-shot models. */

import { getModelPath, hasErrorCode, sendRequest } from "../api.js";
import { fetchCollection } from "../api-key.js";
import { createActionButton, createAsyncPanel } from "../async-widgets.js";
import { confirmDeletion, showPromptDialog } from "../dialogs.js";
import { downloadBlob, setChildren, tags } from "../dom.js";
import { setFileHandler } from "../files.js";
import { createCard, createField, createForm, createNote, createRow, createTextInput } from "../widgets.js";
import { DELETION_OPTIONS, enqueueMutation, NAME_INPUT_PROPERTIES } from "./examples.js";
import { createModelEditor } from "./model-editor.js";
import { getRecentModelName, recordModelChange } from "./recent-model.js";

const { button, div, h2, option, p, select, span } = tags;
const EXPORT_TIMEOUT_SECONDS = 300;

/** @param {string} modelName */
function navigateToModel(modelName) {
  location.hash = `photos/teach/${modelName}`;
}

/**
 * Create the Teach screen. The route's argument is the name of the model to edit, which need not exist yet.
 * @returns {AppScreen}
 */
export function createTeachScreen() {
  const panel = createAsyncPanel();
  /** @type {Map<string, ReturnType<typeof createModelEditor>>} Cached, to keep their uploads and their empty classes. */
  const editorsByModelName = new Map();
  /** @type {string | undefined} */
  let currentName;

  /** @param {string} modelName */
  function getOrCreateEditor(modelName) {
    const editor = editorsByModelName.get(modelName) ?? createModelEditor(modelName);
    editorsByModelName.set(modelName, editor);
    return editor;
  }

  /** @param {string} [requestedName] */
  function enter(requestedName) {
    setFileHandler(panel.node, undefined);
    panel.run("Loading", async (signal) => {
      await fetchCollection({ signal, requiresManagement: true });
      const models = await fetchModels(signal);
      const fewShotNames = models.filter((model) => model.origin === "taught").map((model) => model.name);
      const isNameTaken = models.some((model) => model.name === requestedName && !fewShotNames.includes(model.name));
      if (isNameTaken) return createNewModelCard(models, requestedName);
      const recentName = fewShotNames.find((name) => name === getRecentModelName());
      currentName = requestedName || currentName || recentName || fewShotNames.at(0);
      if (!currentName) return createNewModelCard(models);
      const editor = getOrCreateEditor(currentName);
      editor.refresh({ forceReload: true });
      setFileHandler(panel.node, editor.importClasses);
      const modelNames = [...new Set([...fewShotNames, currentName])];
      return [createToolbar(currentName, modelNames, closeModel), editor.node];
    });
  }

  /**
   * Return the form for the first model, and make it the screen's file handler.
   * @param {Api.ModelSummary[]} models
   * @param {string} [takenName] A requested name that belongs to another model.
   */
  function createNewModelCard(models, takenName) {
    const nameInput = createTextInput({ ...NAME_INPUT_PROPERTIES, value: "my-photos" });
    const conflictNotice = div(takenName && renderNameConflict(takenName));

    /** @param {InputFile[]} [files] The files of class directories to import. */
    function startModel(files) {
      const name = nameInput.value;
      if (!nameInput.reportValidity()) return;
      if (models.some((model) => model.name === name)) {
        setChildren(conflictNotice, renderNameConflict(name));
        return;
      }
      navigateToModel(name);
      if (files) getOrCreateEditor(name).importClasses(files);
    }

    setFileHandler(panel.node, startModel);
    return createCard(
      h2("Make a model of your own"),
      createNote(
        "Name some classes, and give each five to ten photos. There is no training to wait for: each photo counts at once.",
        span({ className: "mouse-only" }, " Or drop a folder here that has a folder for each class."),
      ),
      conflictNotice,
      createForm(
        "row",
        startModel,
        createField("The model's name", nameInput),
        button({ className: "primary" }, "Start"),
      ),
    );
  }

  /**
   * Discard the editor of a model that was deleted, or renamed to `newName`.
   * @param {string} modelName
   * @param {string} [newName]
   */
  function closeModel(modelName, newName) {
    if (newName) {
      getOrCreateEditor(modelName).transferTo(getOrCreateEditor(newName));
      recordModelChange(newName);
    }
    editorsByModelName.delete(modelName);
    currentName = undefined;
    history.replaceState(null, "", `#photos/teach/${newName ?? ""}`);
    enter(newName);
  }

  return { node: panel.node, enter };
}

/** @param {AbortSignal} [signal] */
async function fetchModels(signal) {
  /** @type {Api.ModelList} */
  const { models } = await sendRequest("/v1/models", { signal });
  return models;
}

/** @param {string} modelName */
const renderNameConflict = (modelName) =>
  p({ className: "hint", role: "alert" }, `There is another model named ${modelName}. Choose another name.`);

/**
 * Ask for a name until it is one that no model has, and resolve to it, or to null if the user cancels.
 * @param {string} title
 * @param {string} confirmLabel
 * @param {string} [currentName] The name of the model to rename, which counts as cancelling.
 */
async function promptForUnusedName(title, confirmLabel, currentName) {
  let value = currentName ?? "";
  let description;
  while (true) {
    const name = await showPromptDialog(title, "Name", confirmLabel, { ...NAME_INPUT_PROPERTIES, value, description });
    if (!name || name === currentName) return null;
    const models = await fetchModels();
    if (!models.some((model) => model.name === name)) return name;
    value = name;
    description = renderNameConflict(name);
  }
}

/**
 * Return the model selector and the buttons that act on the model `modelName`.
 * @param {string} modelName
 * @param {string[]} modelNames The selector's options.
 * @param {(modelName: string, newName?: string) => void} onClose Called after a deletion, or a rename to `newName`.
 */
function createToolbar(modelName, modelNames, onClose) {
  const modelPath = getModelPath(modelName);
  const modelSelect = select(
    { ariaLabel: "Model", onchange: () => navigateToModel(modelSelect.value) },
    modelNames.map((name) => option({ selected: name === modelName }, name)),
  );

  async function createModel() {
    const name = await promptForUnusedName("A new model", "Start");
    if (name) navigateToModel(name);
  }

  async function renameModel() {
    const newName = await promptForUnusedName("Rename the model", "Rename", modelName);
    if (!newName) return;
    await enqueueMutation(modelPath, { method: "PATCH", query: { to: newName } }).catch(ignoreUnknownModel);
    onClose(modelName, newName);
  }

  async function exportModel() {
    /** @type {Api.BinaryResponse} */
    const { blob } = await sendRequest(`${modelPath}/export`, { timeoutSeconds: EXPORT_TIMEOUT_SECONDS });
    downloadBlob(blob, `${modelName}.zip`);
  }

  async function deleteModel() {
    if (!(await confirmDeletion(`Delete ${modelName}?`, "All its examples and snapshots are erased."))) return;
    await enqueueMutation(modelPath, DELETION_OPTIONS).catch(ignoreUnknownModel);
    onClose(modelName);
  }

  return createRow(
    div({ className: "grow" }, modelSelect),
    createActionButton("New model", createModel),
    createActionButton("Rename", renameModel),
    createActionButton("Export", exportModel),
    createActionButton("Delete", deleteModel, { className: "danger", ariaLabel: "Delete the model" }),
  );
}

/**
 * Rethrow `error` unless it is `unknown_model`. The server has no record of a model before its first example.
 * @param {unknown} error
 */
function ignoreUnknownModel(error) {
  if (!hasErrorCode(error, "unknown_model")) throw error;
}
