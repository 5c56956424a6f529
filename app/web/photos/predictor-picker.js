/** The card on the Classify screen that selects a model, or takes labels in words. */

import { getModelPath, getStoredKey, sendRequest } from "../api.js";
import { createKeyNotice } from "../api-key.js";
import { createAsyncPanel } from "../async-widgets.js";
import { setChildren, tags } from "../dom.js";
import { createCard, createField, createForm, createNote, createRow } from "../widgets.js";
import { EMBEDDING_TIMEOUT_SECONDS } from "./examples.js";
import { createLabelPredictor, createModelPredictor } from "./predictor.js";
import { getModelChangeCount, getRecentModelName } from "./recent-model.js";

/** @import { Predictor } from "./predictor.js" */

const { a, bdi, button, li, optgroup, option, select, textarea, ul } = tags;
const TASK_LABELS = { photos: "Photos", faces: "Faces", digits: "One digit" };
const MAX_LISTED_CLASSES = 20;
const LABEL_SEPARATOR = /[,\n]/;
/** The selector's value for typed labels. A model's name cannot contain a space. */
const LABELS_OPTION = "Your labels";

/**
 * Return the card, which is empty until `loadModels` is called.
 * @param {(predictor: Predictor | undefined) => void} onChange Receives undefined while a selection is loading.
 */
export function createPredictorPicker(onChange) {
  /** @type {Api.ModelSummary[]} */
  let classifiers = [];
  /** @type {string[]} */
  let typedLabels = [];
  /** @type {string | undefined} The option that the user selected, until a model is changed on the Teach screen. */
  let userSelection;
  let seenChangeCount = getModelChangeCount();

  const selectPanel = createAsyncPanel();
  const detailsPanel = createAsyncPanel();
  const modelSelect = select({ onchange: () => selectOption(modelSelect.value) });
  const labelInput = textarea({ rows: 1, placeholder: "dog, car, receipt", onkeydown: submitOnEnter });
  const labelField = createField("Or your own labels, in English", labelInput);
  const labelForm = createForm("row", applyLabels, labelField, button("Use them"));
  labelField.classList.add("grow");
  const node = createCard(selectPanel.node, detailsPanel.node, labelForm);

  /** @param {string | undefined} modelName */
  const findClassifier = (modelName) => classifiers.find((model) => model.name === modelName);

  /** @param {KeyboardEvent} event */
  function submitOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    labelForm.requestSubmit();
  }

  function applyLabels() {
    const labels = labelInput.value.split(LABEL_SEPARATOR).map((label) => label.normalize().trim());
    typedLabels = [...new Set(labels.filter(Boolean))];
    selectOption(typedLabels.length > 0 ? LABELS_OPTION : undefined);
  }

  /** @param {string | undefined} value A model's name, `LABELS_OPTION`, or undefined for the default model. */
  function selectOption(value) {
    userSelection = value;
    showSelection();
  }

  /** Select the user's option, or else the model that was taught last, or else the first by `getPriority`. */
  function showSelection() {
    const optionGroups = Object.entries(TASK_LABELS).map(([task, label]) => {
      const options = classifiers.filter((model) => model.task === task).map((model) => option(model.name));
      return optgroup({ label }, options);
    });
    setChildren(modelSelect, typedLabels.length > 0 && option(LABELS_OPTION), optionGroups);
    if (userSelection === LABELS_OPTION) {
      modelSelect.value = LABELS_OPTION;
      detailsPanel.show(createNote("Each photo gets one of your labels, or none of them."));
      onChange(createLabelPredictor(typedLabels));
      return;
    }
    const photoModels = classifiers.filter((model) => model.task === "photos");
    const preferredModel = photoModels.toSorted((a, b) => getPriority(b) - getPriority(a)).at(0);
    const model = findClassifier(userSelection) ?? findClassifier(getRecentModelName()) ?? preferredModel;
    modelSelect.value = model?.name ?? "";
    onChange(undefined);
    if (!model) return detailsPanel.show();
    detailsPanel.run("Loading", (signal) => loadModel(model, signal));
  }

  /**
   * Report the predictor for `model`, and resolve to its details. The predictor is reported even if the card's request
   * fails, because a key that only identifies may use a model whose labels it may not list.
   * @param {Api.ModelSummary} model
   * @param {AbortSignal} signal
   */
  async function loadModel(model, signal) {
    /** @type {Api.ModelCard | undefined} */
    let card;
    try {
      const options = { signal, timeoutSeconds: EMBEDDING_TIMEOUT_SECONDS };
      card = /** @type {Api.ModelCard} */ (await sendRequest(getModelPath(model.name), options));
      return renderModelDetails(model, card);
    } finally {
      if (!signal.aborted) onChange(createModelPredictor(model, card?.labels ?? []));
    }
  }

  /** @param {string} [requestedName] The model to select, if it exists. */
  function loadModels(requestedName) {
    if (seenChangeCount !== getModelChangeCount()) userSelection = undefined;
    seenChangeCount = getModelChangeCount();
    userSelection = requestedName || userSelection;
    detailsPanel.show();
    onChange(undefined);
    selectPanel.run("Listing the models", async (signal) => {
      /** @type {Api.ModelList} */
      const { models } = await sendRequest("/v1/models", { signal });
      classifiers = models.filter((model) => model.kind === "classifier");
      showSelection();
      return [
        createField("Model", modelSelect),
        !getStoredKey() && createKeyNotice("Your own models appear here once you enter the key."),
      ];
    });
  }

  return {
    node,
    loadModels,
    selectOption,
    reloadSelection: showSelection,
    listClassifiers: () => classifiers,
    focusLabels: () => labelInput.focus(),
  };
}

/**
 * Rank the user's own models above the bundled ones, and within each of those the task's default first.
 * @param {Api.ModelSummary} model
 */
const getPriority = (model) => (model.origin === "shipped" ? 0 : 2) + (model.default ? 1 : 0);

/**
 * Return the description of `model`, its classes and a link to the Teach screen.
 * @param {Api.ModelSummary} model
 * @param {Api.ModelCard} card
 */
function renderModelDetails(model, { labels, description }) {
  const items = labels.slice(0, MAX_LISTED_CLASSES).map((label) => li(bdi(label)));
  const unlistedCount = labels.length - items.length;
  const teachLink =
    model.origin === "taught"
      ? a({ href: `#photos/teach/${model.name}` }, "Teach it more")
      : a({ href: "#photos/teach" }, "Teach your own classes");
  return [
    createNote(`${description}. It knows only these classes:`),
    ul({ className: "chips" }, items, unlistedCount > 0 && li(`and ${unlistedCount} more`)),
    model.task === "photos" && createRow(teachLink),
  ];
}
