/** The Draw screen, which updates its prediction while the user draws. */

import { postFile } from "../api.js";
import { createAsyncPanel } from "../async-widgets.js";
import { createCurlPanel } from "../curl.js";
import { encodeCanvas, tags } from "../dom.js";
import { formatScore } from "../messages.js";
import { createUndoNotice } from "../undo.js";
import {
  createCard,
  createColumns,
  createNote,
  createPredictionHeadline,
  createRadioGroup,
  createRow,
  createScoreChart,
} from "../widgets.js";
import { createDrawingPad } from "./drawing-pad.js";

const { button, div, figcaption, figure, img, p } = tags;
/** SVG paths of "7" and "2027", by the last segment of the route. */
const EXAMPLE_PATHS = {
  recognize: "M290 105Q360 92 430 100Q385 200 345 315M315 210L430 203",
  read:
    "M95 160C110 95 205 100 190 175C180 225 120 270 98 292L205 288M300 115C235 120 228 285 295 288C365 290 368 110 292 118" +
    "M398 155C415 92 505 100 490 172C480 220 425 262 402 284L505 280M545 112L645 106Q608 190 585 285M565 196L645 191",
};

/**
 * Create the Draw screen.
 * @returns {AppScreen}
 */
export function createDrawScreen() {
  const pad = createDrawingPad({ onChange: updatePrediction, onStroke: markUserDrawing });
  const undoNotice = createUndoNotice();
  const mode = createRadioGroup("What you will write", { read: "A number", recognize: "One digit" }, updatePrediction);
  const resultPanel = createAsyncPanel({ className: "card", ariaLive: "polite" });
  let isRequestPending = false;
  let isPredictionStale = false;
  let hasUserDrawing = false;

  /** Keep one request in flight. Strokes that are drawn meanwhile are sent when it completes. */
  async function updatePrediction() {
    isPredictionStale = !pad.isEmpty();
    if (pad.isEmpty()) resultPanel.show(createNote("Write on the pad, and the answer appears here."));
    if (isRequestPending) return;
    isRequestPending = true;
    while (isPredictionStale) {
      isPredictionStale = false;
      await resultPanel.run("", recognizeDrawing);
    }
    isRequestPending = false;
  }

  /**
   * The reader rejects a lone upright stroke, since in a photo that is usually an edge. On the pad it is writing, so
   * the one-digit model gets a second look. That model expects strokes as thick as a pen's, relative to the digit.
   * @param {AbortSignal} signal
   */
  async function recognizeDrawing(signal) {
    const result = await recognizeCanvas(mode.getValue(), pad.canvas, signal);
    if (result.response.reason !== "unfamiliar") return result.content;
    const boldResult = await recognizeCanvas("recognize", pad.renderBoldCopy(), signal);
    return boldResult.response.reason ? result.content : boldResult.content;
  }

  function markUserDrawing() {
    hasUserDrawing = true;
    undoNotice.clearUndo();
  }

  function clearPad() {
    if (hasUserDrawing) {
      const drawing = pad.saveDrawing();
      undoNotice.offerUndo("Your drawing was erased.", () => {
        pad.restoreDrawing(drawing);
        hasUserDrawing = true;
      });
    }
    hasUserDrawing = false;
    pad.clear();
  }

  function showExample() {
    clearPad();
    pad.drawPath(new Path2D(EXAMPLE_PATHS[mode.getValue()]));
  }

  addEventListener("keychange", updatePrediction);
  updatePrediction();
  const controls = createRow(
    mode.node,
    button({ onclick: clearPad }, "Clear"),
    button({ onclick: showExample }, "Example"),
  );
  return { node: createColumns(createCard(controls, pad.canvas, undoNotice.node), resultPanel.node) };
}

/**
 * Resolve to the response for `canvas`, and to the content that shows it.
 * @param {"read" | "recognize"} routeName
 * @param {HTMLCanvasElement} canvas
 * @param {AbortSignal} signal
 */
async function recognizeCanvas(routeName, canvas, signal) {
  const path = `/v1/digits/${routeName}`;
  const drawing = await encodeCanvas(canvas);
  /** @type {Api.Reading | Api.Prediction} */
  const response = await postFile(path, drawing, { query: { seen: true }, signal });
  const result = "digits" in response ? renderReading(response) : renderPrediction(response);
  return { response, content: [result, createCurlPanel(path, {}, drawing)] };
}

/** @param {Api.Reading} reading */
const renderReading = ({ text, reason, digits }) => [
  createPredictionHeadline(text, reason),
  text.includes("?") && p("A question mark stands where the reader is not sure. Try writing that part more clearly."),
  renderModelInputs(digits, { showsConfidence: true }),
];

/** @param {Api.Prediction} prediction */
const renderPrediction = (prediction) => [
  createPredictionHeadline(prediction.label, prediction.reason),
  prediction.candidates.length > 0 && createScoreChart(prediction.candidates),
  renderModelInputs([prediction], { showsConfidence: false }),
];

/**
 * Return the preprocessed image of each digit, or false if the response has none.
 * @param {Api.Prediction[]} digits
 * @param {{ showsConfidence: boolean }} options
 */
function renderModelInputs(digits, { showsConfidence }) {
  const figures = digits
    .filter((digit) => digit.seen)
    .map((digit) =>
      figure(
        img({ src: digit.seen, alt: "What the model saw" }),
        showsConfidence && figcaption({ className: "muted" }, formatScore(digit.confidence)),
      ),
    );
  return figures.length > 0 && div(createNote("What the model saw"), div({ className: "model-inputs" }, figures));
}
