/** The view of one person: their enrolled faces, and their faces in the library. */

import { sendRequest } from "../api.js";
import { createActionButton, createPagedList } from "../async-widgets.js";
import { confirmDeletion } from "../dialogs.js";
import { setChildren, tags } from "../dom.js";
import { setFileHandler } from "../files.js";
import { createThumbnail } from "../images.js";
import { createCard, createFileButton, createRow, createStack } from "../widgets.js";
import { createEnrolmentList } from "./enrolment-list.js";
import { deletePerson, getPersonPath, mergePerson, renamePerson } from "./person-actions.js";
import { createPersonPhotosCard } from "./person-photos.js";

const { a, bdi, h2, h3, li } = tags;

/**
 * Resolve to the view of the person `personId`. Files that are dropped on it are enrolled as that person.
 * @param {string} personId
 * @param {AbortSignal} signal
 */
export async function loadPersonView(personId, signal) {
  const personPath = getPersonPath(personId);
  /** @type {Api.Person} */
  let person = await sendRequest(personPath, { signal });
  const title = h2({ className: "headline" }, bdi(person.name));
  const faceList = createPagedList("grid", loadFaces, () => "No picture is left, so they cannot be recognised.");
  const photosCard = createPersonPhotosCard(personId, { getName: () => person.name, onReject: faceList.reload });
  const enrolmentList = createEnrolmentList({ onChange: reloadFaces });
  /** @type {FileHandler} */
  const enrolFiles = (files) => enrolmentList.enrolFiles(files, person.name);

  /** The enrolled faces determine which library faces are theirs, so both lists are reloaded. */
  function reloadFaces() {
    faceList.reload();
    photosCard.refresh();
  }

  /**
   * @param {unknown} _cursor Unused: the API returns all faces in one page.
   * @param {AbortSignal} pageSignal
   * @returns {Promise<{ items: HTMLElement[] }>}
   */
  async function loadFaces(_cursor, pageSignal) {
    /** @type {Api.EnrolledFaceList} */
    const { faces } = await sendRequest(`${personPath}/faces`, { signal: pageSignal });
    return { items: faces.map((face, index) => renderFace(face.image, index)) };
  }

  /**
   * @param {string} facePath
   * @param {number} index
   */
  function renderFace(facePath, index) {
    async function deleteFace() {
      if (!(await confirmDeletion("Delete this picture?", "It is erased."))) return;
      await sendRequest(facePath, { method: "DELETE" });
      reloadFaces();
    }
    return li(
      createThumbnail(facePath, `Enrolled picture ${index + 1}`),
      createActionButton("×", deleteFace, { className: "corner-button", ariaLabel: `Delete picture ${index + 1}` }),
    );
  }

  /** @param {Api.Person | null} updatedPerson Null if the user cancelled. After a merge, it has another id. */
  function showUpdatedPerson(updatedPerson) {
    if (!updatedPerson) return;
    person = updatedPerson;
    setChildren(title, bdi(person.name));
    location.replace(`#people/all/${person.person_id}`);
  }

  async function handleDelete() {
    if (await deletePerson(person)) location.replace("#people/all");
  }

  faceList.reload();
  const node = createStack(
    createRow(a({ href: "#people/all" }, "← Everyone")),
    createCard(
      createRow(
        title,
        createActionButton("Rename", () => renamePerson(person).then(showUpdatedPerson)),
        createActionButton("Merge", () => mergePerson(person).then(showUpdatedPerson)),
        createActionButton("Delete", handleDelete, { className: "danger" }),
      ),
      createRow(h3("Enrolled pictures"), createFileButton("Add photos", enrolFiles)),
      enrolmentList.node,
      faceList.node,
    ),
    photosCard.node,
  );
  return setFileHandler(node, enrolFiles);
}
