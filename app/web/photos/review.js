/** A few-shot model's review: its cross-validated accuracy, its confusions and its probably mislabelled examples. */

import { getModelPath, sendRequest } from "../api.js";
import { createActionButton } from "../async-widgets.js";
import { tags } from "../dom.js";
import { createThumbnail } from "../images.js";
import { formatAccuracy, formatCount } from "../messages.js";
import { createBar, createCard, createNote, createRow } from "../widgets.js";
import { buildLabelQuery, confirmExampleDeletion, NEGATIVE_CLASS_NAME } from "./examples.js";

/**
 * @typedef {object} ReviewContext
 * @property {string} modelName
 * @property {() => void} onChange Called after a suspect example is moved, confirmed or deleted.
 * @property {(description: Child, undoChange: () => unknown) => void} offerUndo
 */

const { a, b, bdi, div, h2, li, p, ul } = tags;
const MAX_SHOWN_CONFUSIONS = 4;
const MAX_SHOWN_SUSPECTS = 5;
const MAX_SHOWN_UNTESTED_CLASSES = 8;
/** @type {Partial<Record<Api.Review["class_names"], string>>} */
const CLASS_NAME_NOTES = {
  used: "It also uses the classes' names and descriptions.",
  not_helpful: "It does not use the classes' names or descriptions, since they did not help on these photos.",
  pending: "The model for names and descriptions is being prepared. Until then, only the photos count.",
};

/**
 * Return the accuracy card, and the card of suspect examples if there are any.
 * @param {Api.Review} review
 * @param {ReviewContext} context
 */
export function createReviewCards(review, context) {
  const { suspects } = review;
  const suspectItems = suspects.slice(0, MAX_SHOWN_SUSPECTS).map((suspect) => renderSuspect(suspect, context));
  const classNameNote = CLASS_NAME_NOTES[review.class_names];
  const classifyLink = a({ className: "button", href: `#photos//${context.modelName}` }, "Try it on a photo");
  return [
    createCard(
      h2("Accuracy"),
      renderAccuracy(review),
      review.untested.length > 0 && renderUntestedClasses(review.untested),
      classNameNote && createNote(classNameNote),
      review.classes.length > 0 && createRow(classifyLink),
    ),
    suspects.length > 0 &&
      createCard(
        div(
          h2("Are these in the right class?"),
          createNote(formatCount(suspects.length, "example looks", "examples look"), " like another."),
        ),
        ul({ className: "rows" }, suspectItems),
      ),
  ];
}

/** @param {Api.Review} review */
function renderAccuracy({ metrics, confusions, untested }) {
  if (!metrics) return createNote("It appears once there are two classes with a few photos each.");
  const interval = metrics.interval.map(formatAccuracy).join(" to ");
  const subject = untested.length > 0 ? "Each photo of the tested classes" : "Each photo";
  const confusionItems = confusions.slice(0, MAX_SHOWN_CONFUSIONS).map(renderConfusion);
  return [
    p({ className: "headline" }, formatAccuracy(metrics.accuracy)),
    createBar(metrics.accuracy),
    createNote(`${subject} was tested on a model that had not seen it. On more like them, expect ${interval}.`),
    confusionItems.length > 0 && ul({ className: "muted" }, confusionItems),
  ];
}

/** @param {string[]} labels */
function renderUntestedClasses(labels) {
  const names = labels.slice(0, MAX_SHOWN_UNTESTED_CLASSES).map((label, index) => [index > 0 && ", ", b(bdi(label))]);
  return p(
    { className: "hint" },
    `${formatCount(labels.length, "class is", "classes are")} untested: `,
    names,
    labels.length > names.length && " and others",
    ". A test needs two different photos of a class.",
  );
}

/** @param {Api.Confusion} confusion */
const renderConfusion = ({ label, taken_for: predictedLabel, count }) =>
  li(b(bdi(label)), " was taken for ", b(bdi(predictedLabel)), count === 1 ? " once" : ` ${count} times`);

/**
 * @param {Api.Suspect} suspect
 * @param {ReviewContext} context
 */
function renderSuspect({ id, label, looks_like: predictedLabel }, { modelName, onChange, offerUndo }) {
  const examplePath = `${getModelPath(modelName)}/examples/${id}`;
  const currentClass = label ?? NEGATIVE_CLASS_NAME;
  const predictedClass = predictedLabel ?? NEGATIVE_CLASS_NAME;

  /** @param {string | null} newLabel */
  async function setLabel(newLabel) {
    await sendRequest(examplePath, { method: "PATCH", query: buildLabelQuery(newLabel) });
    onChange();
  }

  async function moveExample() {
    await setLabel(predictedLabel);
    offerUndo(["Moved from ", b(bdi(currentClass)), " to ", b(bdi(predictedClass)), "."], () => setLabel(label));
  }

  /** @param {boolean} isConfirmed */
  async function setConfirmation(isConfirmed) {
    await sendRequest(`${examplePath}/confirmation`, { method: isConfirmed ? "POST" : "DELETE" });
    onChange();
  }

  async function keepExample() {
    await setConfirmation(true);
    offerUndo(["Kept in ", b(bdi(currentClass)), "."], () => setConfirmation(false));
  }

  async function deleteExample() {
    if (!(await confirmExampleDeletion(examplePath, currentClass))) return;
    await sendRequest(examplePath, { method: "DELETE" });
    onChange();
  }

  const description = p("In ", b(bdi(currentClass)), ", but looks like ", b(bdi(predictedClass)));
  const buttons = createRow(
    createActionButton("Move it", moveExample, { ariaLabel: `Move it to ${predictedClass}` }),
    createActionButton("Keep", keepExample),
    createActionButton("Delete", deleteExample),
  );
  return li(
    { className: "media-row" },
    createThumbnail(examplePath, `An example of ${currentClass}`),
    div({ className: "stack tight" }, description, buttons),
  );
}
