/** The predictions of several models for one photo. */

import { ApiError, postFile } from "../api.js";
import { createAsyncPanel } from "../async-widgets.js";
import { tags } from "../dom.js";
import { createErrorMessage, createNote, createRow, createScoreChart } from "../widgets.js";

const { bdi, details, h3, li, summary, ul } = tags;
const MAX_COMPARED_MODELS = 16;

/**
 * Return a collapsed comparison. When it is first opened, it queries all `models` with one upload of `file`.
 * @param {Api.ModelSummary[]} models
 * @param {InputFile} file
 */
export function createComparison(models, file) {
  const panel = createAsyncPanel();

  /** @param {AbortSignal} signal */
  async function loadResults(signal) {
    const query = { model: models.slice(0, MAX_COMPARED_MODELS).map((model) => model.name) };
    /** @type {{ results: Api.ModelResult[] }} */
    const { results } = await postFile("/v1/models/compare", file, { query, signal });
    return ul({ className: "rows" }, results.map(renderModelResult));
  }

  function loadOnce() {
    if (!panel.node.hasChildNodes()) panel.run("Asking the others", loadResults);
  }

  return details({ ontoggle: loadOnce }, summary("Compare with other models"), panel.node);
}

/** @param {Api.ModelResult} result */
function renderModelResult({ model, milliseconds, prediction, error }) {
  const title = prediction ? (prediction.label ?? "Not sure") : "No answer";
  return li(
    createRow(h3(bdi(title)), createNote(`${model} · ${milliseconds.toFixed(0)} ms`)),
    prediction ? createScoreChart(prediction.candidates) : createErrorMessage(new ApiError(error).message),
  );
}
