/** The card with a person's photos in the library: their count, their faces, and their names as a text list. */

import { sendRequest } from "../api.js";
import { createActionButton } from "../async-widgets.js";
import { showConfirmDialog } from "../dialogs.js";
import { downloadBlob, tags } from "../dom.js";
import { formatCount } from "../messages.js";
import { createCard, createRow } from "../widgets.js";
import { createLibraryFaceList } from "./library-faces.js";
import { getPersonPath } from "./person-actions.js";
import { CLUSTERING_TIMEOUT, MAX_PAGE_SIZE } from "./request-limits.js";

const { h3, textarea } = tags;
const LIST_ROW_COUNT = 10;

/**
 * Return the card, and `refresh` to update it.
 * @param {string} personId
 * @param {object} callbacks
 * @param {() => string} callbacks.getName Returns the person's current name.
 * @param {() => void} callbacks.onReject Called after a face is rejected.
 */
export function createPersonPhotosCard(personId, { getName, onReject }) {
  const photosPath = `${getPersonPath(personId)}/photos`;
  const title = h3("In the library");
  const buttons = [
    createActionButton("Copy the list", showList, { hidden: true }),
    createActionButton("Download the list", downloadList, { hidden: true }),
  ];

  /** Resolve to the names of all the person's photos, one per line. */
  async function fetchList() {
    /** @type {Set<string>} */
    const references = new Set();
    /** @type {string | null} */
    let after = null;
    do {
      const query = { after, limit: MAX_PAGE_SIZE };
      /** @type {Api.LibraryFacePage} */
      const page = await sendRequest(photosPath, { query, ...CLUSTERING_TIMEOUT });
      for (const face of page.faces) references.add(face.reference);
      after = page.next;
    } while (after);
    return `${[...references].toSorted().join("\n")}\n`;
  }

  /** Show the list in a dialog. A browser allows copying only just after a click, and the requests may take longer. */
  async function showList() {
    const value = await fetchList();
    const listField = textarea({ className: "photo-names", ariaLabel: "Photos", value, rows: LIST_ROW_COUNT });
    listField.readOnly = true;
    const closing = showConfirmDialog(`Photos of ${getName()}`, listField, "Copy");
    listField.form?.querySelector("button")?.addEventListener("click", () => {
      listField.select();
      document.execCommand("copy"); // `navigator.clipboard` is undefined over plain HTTP
    });
    await closing;
  }

  async function downloadList() {
    downloadBlob(new Blob([await fetchList()], { type: "text/plain" }), `${getName()}.txt`);
  }

  const faceList = createLibraryFaceList(photosPath, {
    emptyText: "No photo in the library shows them.",
    rejectionConsequence: "The face loses this name. If it is one of the enrolled pictures, that picture is erased.",
    onReject,
    onCount({ photo_count: photoCount = 0 }) {
      title.textContent = `In the library: ${formatCount(photoCount, "photo")}`;
      for (const listButton of buttons) listButton.hidden = !photoCount;
    },
  });
  return { node: createCard(createRow(title, buttons), faceList.node), refresh: faceList.refresh };
}
