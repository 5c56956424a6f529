/** Layout containers, form controls and result displays that the screens share. None of them sends a request. */

import { tags } from "./dom.js";
import { getSelectedFiles } from "./files.js";
import { ABSTENTION_MESSAGES, formatScore } from "./messages.js";

/** @typedef {(...children: Child[]) => HTMLElement} ContainerFactory */

const { b, bdi, button, div, fieldset, form, input, label, legend, p, span } = tags;
const MAX_TEXT_LENGTH = 200;
/** The `accept` attribute for images. Some systems have no media type for the listed extensions. */
export const IMAGE_FILE_TYPES = "image/*,.heic,.jxl,.pgm,.dng,.cr2,.cr3,.nef,.arw,.raf,.orf,.rw2,.pef";

/** @type {ContainerFactory} Return a paragraph of secondary text. */
export const createNote = (...children) => p({ className: "muted" }, children);
/** @type {ContainerFactory} Return a paragraph of secondary text whose changes screen readers announce. */
export const createStatusNote = (...children) => p({ className: "muted", role: "status" }, children);
/** @type {ContainerFactory} Return a highlighted message box. */
export const createNotice = (...children) => div({ className: "notice" }, children);
/** @type {ContainerFactory} Return a bordered vertical container. */
export const createCard = (...children) => div({ className: "card" }, children);
/** @type {ContainerFactory} Return a vertical container. */
export const createStack = (...children) => div({ className: "stack" }, children);
/** @type {ContainerFactory} Return a horizontal container that wraps. */
export const createRow = (...children) => div({ className: "row" }, children);
/** @type {ContainerFactory} Return a two-column container, which has one column on a narrow screen. */
export const createColumns = (...children) => div({ className: "columns" }, children);
/** @type {ContainerFactory} Return a spinner with a status text. */
export const createSpinner = (...children) => p({ className: "busy", role: "status" }, children);

/**
 * Return a form that calls `onSubmit` instead of navigating.
 * @param {"row" | "stack"} className
 * @param {() => void} onSubmit
 * @param {Child[]} children
 */
export function createForm(className, onSubmit, ...children) {
  const node = form({ className }, children);
  node.onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return node;
}

/**
 * Return `control` with a label above it.
 * @param {string} labelText
 * @param {HTMLElement} control
 */
export const createField = (labelText, control) => label({ className: "field" }, labelText, control);

/**
 * Return a required text input.
 * @param {Partial<HTMLInputElement>} [properties] Override the defaults.
 */
export const createTextInput = (properties) =>
  input({ maxLength: MAX_TEXT_LENGTH, autocomplete: "off", required: true, ...properties });

/**
 * Return an alert with `message`, and a retry button if `onRetry` is given.
 * @param {string} message
 * @param {() => void} [onRetry]
 */
export const createErrorMessage = (message, onRetry) =>
  div({ className: "error" }, p({ role: "alert" }, message), onRetry && button({ onclick: onRetry }, "Try again"));

/**
 * Return a prediction as a headline, followed by the reason for an abstention.
 * @param {string | null} text Empty or null if the model abstained.
 * @param {string | null} reason The API's reason code.
 */
export function createPredictionHeadline(text, reason) {
  const headline = p({ className: text ? "headline" : "headline uncertain" }, bdi(text || "Not sure"));
  return div(headline, reason && p(ABSTENTION_MESSAGES[reason]));
}

/**
 * Return a horizontal bar that is filled to `fraction`.
 * @param {number} fraction From 0 to 1.
 */
export function createBar(fraction) {
  const node = span({ className: "bar" });
  node.style.setProperty("--filled-width", `${100 * fraction}%`);
  return node;
}

/**
 * Return a chart with a label, a bar and a percentage for each candidate.
 * @param {Api.Candidate[]} candidates
 */
export function createScoreChart(candidates) {
  const rows = candidates.map(({ label, score }) => [bdi(label), createBar(score), span(formatScore(score))]);
  return div({ className: "scores" }, rows);
}

/**
 * Return a row of radio buttons with the first selected, and `getValue` to read the selection.
 * @template {string} Value
 * @param {string} title The group's accessible name.
 * @param {Record<Value, string>} labelsByValue
 * @param {() => void} onChange
 */
export function createRadioGroup(title, labelsByValue, onChange) {
  const values = /** @type {Value[]} */ (Object.keys(labelsByValue));
  const radios = values.map((value, index) => input({ type: "radio", name: title, value, checked: index === 0 }));
  const labels = radios.map((radio, index) => label(radio, labelsByValue[values[index]]));
  const node = fieldset({ className: "radio-group", onchange: onChange }, legend(title), labels);
  return { node, getValue: () => values[radios.findIndex((radio) => radio.checked)] };
}

/**
 * @param {FileHandler} onFiles
 * @param {Partial<HTMLInputElement>} [properties]
 */
function createFileInput(onFiles, properties) {
  const node = input({ type: "file", accept: IMAGE_FILE_TYPES, multiple: true, ...properties });
  node.onchange = () => {
    const files = getSelectedFiles(node);
    node.value = ""; // otherwise selecting the same file again fires no event
    if (files.length) onFiles(files);
  };
  return node;
}

/**
 * Return a button that opens the file picker.
 * @param {string} labelText
 * @param {FileHandler} onFiles
 * @param {Partial<HTMLInputElement>} [inputProperties] By default, the input accepts several images.
 */
export const createFileButton = (labelText, onFiles, inputProperties) =>
  label({ className: "button" }, labelText, createFileInput(onFiles, inputProperties));

/**
 * Return a large area that opens the file picker. Drops and pastes go to the enclosing `setFileHandler` element.
 * @param {string} labelText
 * @param {FileHandler} onFiles
 * @param {Partial<HTMLInputElement>} [inputProperties] By default, the input accepts several images.
 */
export const createDropZone = (labelText, onFiles, inputProperties) =>
  label(
    { className: "drop-zone" },
    span(b(labelText), span({ className: "mouse-only" }, ", or drop or paste here")),
    createFileInput(onFiles, inputProperties),
  );
