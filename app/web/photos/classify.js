/** The Classify screen: the prediction for one photo, or a gallery of the predictions for many. */

import { createAsyncPanel } from "../async-widgets.js";
import { createCameraButton } from "../camera.js";
import { createCurlPanel } from "../curl.js";
import { setChildren, tags } from "../dom.js";
import { setFileHandler } from "../files.js";
import { createAnnotatedImage, createThumbnail, loadPreview } from "../images.js";
import {
  createCard,
  createColumns,
  createDropZone,
  createFileButton,
  createNote,
  createPredictionHeadline,
  createRow,
  createScoreChart,
  createStack,
} from "../widgets.js";
import { createComparison } from "./comparison.js";
import { createCorrectionButtons, createCorrectionWriter } from "./correction.js";
import { NEGATIVE_CLASS_NAME } from "./examples.js";
import { createGallery } from "./gallery/gallery.js";
import { predictFile } from "./predictor.js";
import { createPredictorPicker } from "./predictor-picker.js";

/** @import { Predictor } from "./predictor.js" */

const { a, button, div, p } = tags;
const IMAGENET_MODEL_NAME = "imagenet-mobilenet";
const MAX_SHOWN_EXAMPLES = 8;

/**
 * Create the Classify screen. The route's argument is the name of the model to select.
 * @returns {AppScreen}
 */
export function createClassifyScreen() {
  /** @type {Predictor | undefined} */
  let predictor;
  /** @type {InputFile | undefined} Undefined while the gallery has files. */
  let currentFile;

  const previewPanel = createAsyncPanel();
  const resultPanel = createAsyncPanel({ className: "card", ariaLive: "polite" });
  const picker = createPredictorPicker(setPredictor);
  const correctionWriter = createCorrectionWriter(picker.reloadSelection);
  const gallery = createGallery({ storeCorrection: correctionWriter.storeCorrection, renderAlternatives });
  const node = createStack(
    correctionWriter.node,
    createColumns(
      createCard(
        previewPanel.node,
        createDropZone("Choose a photo or several", addFiles),
        createRow(
          createFileButton("Choose a folder", addFiles, { webkitdirectory: true }),
          createCameraButton("environment", addFiles),
        ),
      ),
      createStack(resultPanel.node, picker.node),
    ),
    gallery.node,
  );

  /** @param {InputFile[]} files */
  function addFiles(files) {
    if (files.length === 0) return previewPanel.show(createNote("That folder has no photos."));
    if (files.length > 1 || gallery.hasFiles()) {
      currentFile = undefined;
      previewPanel.show();
      resultPanel.show();
      gallery.addFiles(files);
      return;
    }
    const [file] = files;
    currentFile = file;
    // A failed preview shows nothing, because the prediction reports the same error.
    previewPanel.run("Opening the photo", (signal) => loadPreview(file, signal).then(createAnnotatedImage, () => null));
    updatePrediction();
  }

  /** @param {Predictor | undefined} newPredictor */
  function setPredictor(newPredictor) {
    predictor = newPredictor;
    gallery.setPredictor(predictor);
    updatePrediction();
  }

  function updatePrediction() {
    const file = currentFile;
    const requestPredictor = predictor;
    if (!file) return;
    if (!requestPredictor) return resultPanel.show(createNote("The answer comes once the model is loaded."));
    resultPanel.run(`Asking ${requestPredictor.title}`, async (signal) => {
      /** @param {Child} content */
      const showProgress = (content) => setChildren(resultPanel.node, content);
      const prediction = await predictFile(requestPredictor, file, { signal, showProgress });
      return renderPrediction(prediction, requestPredictor, file);
    });
  }

  /**
   * @param {Api.Prediction} prediction
   * @param {Predictor} predictor
   * @param {InputFile} file
   */
  function renderPrediction(prediction, { model, labels, path, query }, file) {
    const thumbnails = prediction.examples
      ?.slice(0, MAX_SHOWN_EXAMPLES)
      .map((examplePath) => createThumbnail(examplePath, `An example of ${prediction.label}`));
    const otherModels = picker
      .listClassifiers()
      .filter(({ task, name }) => task === model?.task && name !== model.name);
    const isUnfamiliar = prediction.reason === "unfamiliar";
    return [
      !model && isUnfamiliar
        ? div(p({ className: "headline uncertain" }, NEGATIVE_CLASS_NAME), p("None of your labels fits this photo."))
        : createPredictionHeadline(prediction.label, prediction.reason),
      (isUnfamiliar || prediction.reason === "ambiguous") && renderAlternatives(),
      createScoreChart(prediction.candidates),
      thumbnails && div({ className: "thumbnails" }, thumbnails),
      model?.origin === "taught" &&
        createCorrectionButtons(prediction, labels, (label) =>
          correctionWriter.storeCorrection(model.name, file, label),
        ),
      otherModels.length > 0 && createComparison(otherModels, file),
      createCurlPanel(path, query, file),
    ];
  }

  /** Return the actions to offer after an abstention, if the selected model is a bundled photo model. */
  function renderAlternatives() {
    const model = predictor?.model;
    if (model?.origin !== "shipped" || model.task !== "photos") return null;
    const canAskImagenet =
      model.name !== IMAGENET_MODEL_NAME && picker.listClassifiers().some(({ name }) => name === IMAGENET_MODEL_NAME);
    const askImagenet = () => picker.selectOption(IMAGENET_MODEL_NAME);
    return createRow(
      canAskImagenet && button({ className: "small primary", onclick: askImagenet }, "Try 1,000 everyday classes"),
      button({ className: "small", onclick: picker.focusLabels }, "Type labels"),
      a({ className: "button small", href: "#photos/teach" }, "Teach classes"),
    );
  }

  return { node: setFileHandler(node, addFiles), enter: picker.loadModels };
}
