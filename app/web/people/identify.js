/** The screen that identifies the people in a photo, with the card that enrols them. */

import { postFile, sendRequest } from "../api.js";
import { createKeyNotice } from "../api-key.js";
import { createAsyncPanel } from "../async-widgets.js";
import { createCameraButton } from "../camera.js";
import { createCurlPanel } from "../curl.js";
import { tags } from "../dom.js";
import { setFileHandler } from "../files.js";
import { createAnnotatedImage, createThumbnail, loadPreview } from "../images.js";
import { ABSTENTION_MESSAGES, formatScore } from "../messages.js";
import { createCard, createColumns, createDropZone, createNote, createNotice, createRow } from "../widgets.js";
import { createEnrolCard } from "./enrol-card.js";
import { createPersonLink, getPersonPath } from "./person-actions.js";
import { createPeopleScreen } from "./screen.js";

const { bdi, div, h2, li, p, span, ul } = tags;
const IDENTIFY_PATH = "/v1/people/identify";
/** @type {Record<string, string>} */
const FACE_ABSTENTION_MESSAGES = {
  ...ABSTENTION_MESSAGES,
  unfamiliar: "Like nobody enrolled.",
  ambiguous: "Like several people.",
};

/** Create the "Identify and enrol" screen. */
export function createIdentifyScreen() {
  /** @type {ReturnType<typeof createIdentifyView> | undefined} Cached, so that enrolments survive navigation. */
  let view;
  return createPeopleScreen(
    ({ collection }) => {
      view ??= createIdentifyView(collection.may_manage);
      view.clearResult(); // it may name a person who has since been renamed or deleted
      return view.node;
    },
    { requiresManagement: false },
  );
}

/** @param {boolean} canManage Whether the key may enrol people and view their records. */
function createIdentifyView(canManage) {
  const resultPanel = createAsyncPanel({ ariaLive: "polite" });

  /** @param {InputFile[]} files Only the first is used. */
  function identifyFile([file]) {
    if (!file) return;
    resultPanel.run(`Looking at ${file.name}`, async (signal) => {
      /** @type {Promise<Api.Identification>} */
      const request = postFile(IDENTIFY_PATH, file, { signal });
      const [identification, preview] = await Promise.all([request, loadPreview(file, signal)]);
      const faces = identification.faces.toSorted((a, b) => a.box.x - b.box.x);
      // The boxes show numbers, because names would overlap on a group photo.
      const overlays = faces.map(({ box, label }, index) => ({
        box,
        node: span({ className: label ? "box" : "box uncertain" }, span({ className: "badge" }, `${index + 1}`)),
      }));
      const matches = faces.map((face, index) => renderMatch(face, index, canManage));
      return [
        createAnnotatedImage(preview, overlays),
        identification.truncated &&
          createNotice(p("This photo has more faces than are shown. Crop it to see the others.")),
        faces.length ? ul({ className: "matches" }, matches) : p("There is no face in this photo."),
        createCurlPanel(IDENTIFY_PATH, {}, file),
      ];
    });
  }

  const node = createColumns(
    createCard(
      resultPanel.node,
      createDropZone("Choose a photo", identifyFile, { multiple: false }),
      createCameraButton("user", identifyFile),
    ),
    canManage
      ? createEnrolCard()
      : createKeyNotice("This key may only identify. Enrolling needs one that manages the collection."),
  );
  return { node: setFileHandler(node, identifyFile), clearResult: () => resultPanel.show() };
}

/**
 * @param {Api.IdentifiedFace} face
 * @param {number} index
 * @param {boolean} canManage
 */
function renderMatch({ label, person_id: personId, confidence, reason }, index, canManage) {
  const isLinked = canManage && label && personId;
  const name = isLinked ? createPersonLink(personId, label) : bdi(label ?? "Not sure");
  const explanation = label ? `Confidence ${formatScore(confidence)}` : reason && FACE_ABSTENTION_MESSAGES[reason];
  return li(
    createRow(
      span({ className: label ? "badge" : "badge uncertain" }, `${index + 1}`),
      div({ className: "grow" }, h2(name), createNote(explanation)),
      isLinked && createThumbnail(() => fetchPortraitPath(personId), `Enrolled picture of ${label}`),
    ),
  );
}

/** @param {string} personId */
async function fetchPortraitPath(personId) {
  /** @type {Api.Person} */
  const person = await sendRequest(getPersonPath(personId));
  return person.image;
}
