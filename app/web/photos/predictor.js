/** Prediction requests to a named model, or to the zero-shot model with labels that the user typed. */

import { getModelPath, hasErrorCode, postFile, sendRequest } from "../api.js";
import { formatAccuracy } from "../messages.js";
import { createBar, createNote, createSpinner, createStack } from "../widgets.js";
import { postBatch } from "./batches.js";
import { EMBEDDING_TIMEOUT_SECONDS } from "./examples.js";

/**
 * @typedef {object} Predictor
 * @property {string} title
 * @property {string} path The route for one image.
 * @property {string} batchPath
 * @property {Query} query
 * @property {string[]} labels Every label that it can predict. Empty if the key may not list them.
 * @property {Api.ModelSummary} [model] Undefined for typed labels.
 */
/** @typedef {{ signal: AbortSignal, showProgress: (content: Child) => void }} PredictOptions */

const RETRY_INTERVAL_MS = 5000; // the server's Retry-After during a download

/**
 * Return the predictor for `model`.
 * @param {Api.ModelSummary} model
 * @param {string[]} labels
 * @returns {Predictor}
 */
export function createModelPredictor(model, labels) {
  const modelPath = getModelPath(model.name);
  return { title: model.name, path: `${modelPath}/predict`, batchPath: `${modelPath}/batch`, query: {}, labels, model };
}

/**
 * Return the predictor that chooses among `labels`.
 * @param {string[]} labels
 * @returns {Predictor}
 */
export const createLabelPredictor = (labels) => ({
  title: "about your labels",
  path: "/v1/photos/classify",
  batchPath: "/v1/photos/classify/batch",
  query: { labels },
  labels,
});

/**
 * @param {Predictor} predictor
 * @param {InputFile} file
 * @param {PredictOptions} options
 * @returns {Promise<Api.Prediction>}
 */
export function predictFile({ path, query }, file, options) {
  const requestOptions = { query, signal: options.signal, timeoutSeconds: EMBEDDING_TIMEOUT_SECONDS };
  return retryWhileUnavailable(() => postFile(path, file, requestOptions), options);
}

/**
 * Resolve to one result for each of `files`.
 * @param {Predictor} predictor
 * @param {InputFile[]} files
 * @param {PredictOptions} options
 * @returns {Promise<Api.BatchResult[]>}
 */
export function predictBatch({ batchPath, query }, files, options) {
  const requestOptions = { query, signal: options.signal, timeoutSeconds: EMBEDDING_TIMEOUT_SECONDS };
  const sendBatch = () => postBatch(files, (upload) => sendRequest(batchPath, { ...requestOptions, ...upload }));
  return retryWhileUnavailable(sendBatch, options);
}

/**
 * Repeat `request` for as long as it fails with `model_downloading` or `overloaded`.
 * @template Result
 * @param {() => Promise<Result>} request
 * @param {PredictOptions} options
 */
async function retryWhileUnavailable(request, { signal, showProgress }) {
  while (true) {
    try {
      return await request();
    } catch (error) {
      signal.throwIfAborted();
      if (!hasErrorCode(error, "model_downloading", "overloaded")) throw error;
      const { code, progress = 0 } = error.problem;
      showProgress(code === "overloaded" ? createSpinner("The server is busy") : renderDownloadProgress(progress));
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
  }
}

/** @param {number} progress From 0 to 1. */
const renderDownloadProgress = (progress) =>
  createStack(
    createSpinner(`The server is downloading the model for labels: ${formatAccuracy(progress)}`),
    createBar(progress),
    createNote("This happens once. The answer follows by itself."),
  );
