/** The card that enrols photos under a name. */

import { createCameraButton } from "../camera.js";
import { setChildren, tags } from "../dom.js";
import { setFileHandler } from "../files.js";
import {
  createDropZone,
  createField,
  createForm,
  createNote,
  createNotice,
  createRow,
  createTextInput,
} from "../widgets.js";
import { createEnrolmentList } from "./enrolment-list.js";

const { bdi, button, div, h2, p, section } = tags;

/** Return the Enrol card. It handles the files that are dropped on it. */
export function createEnrolCard() {
  const nameInput = createTextInput();
  const enrolmentList = createEnrolmentList({ sourceInput: nameInput });
  nameInput.oninput = () => enrolmentList.correctName(nameInput.value);
  const namePrompt = div();
  /** @type {InputFile[]} */
  let unnamedFiles = [];

  /**
   * Enrol `files`. If the name is blank, keep them until it is submitted, instead of any that were kept before.
   * @param {InputFile[]} files
   */
  function enrolFiles(files) {
    const hasName = Boolean(nameInput.value.trim());
    unnamedFiles = hasName ? [] : files;
    if (hasName && files.length) enrolmentList.enrolFiles(files, nameInput.value);
    setChildren(namePrompt, unnamedFiles.length > 0 && renderNamePrompt());
    if (unnamedFiles.length) nameInput.focus();
  }

  const renderNamePrompt = () =>
    createNotice(
      p("Who is in ", bdi(unnamedFiles.map((file) => file.name).join(", ")), "? Type their name."),
      createRow(
        button({ className: "primary" }, "Enrol"),
        button({ type: "button", onclick: () => enrolFiles([]) }, "Cancel"),
      ),
    );

  const node = section(
    { className: "card compact", ariaLabel: "Enrol" },
    div(
      h2("Enrol"),
      createNote("One photo is enough to start, and five are better. Enrol people only with their consent."),
    ),
    createForm("stack", () => enrolFiles(unnamedFiles), createField("Name", nameInput), namePrompt),
    createDropZone("Choose photos", enrolFiles),
    createCameraButton("user", enrolFiles),
    enrolmentList.node,
  );
  return setFileHandler(node, enrolFiles);
}
