/** The list of one person's or one group's faces in the library. */

import { hasErrorCode, sendRequest } from "../api.js";
import { createActionButton } from "../async-widgets.js";
import { showConfirmDialog } from "../dialogs.js";
import { removeAndRefocus, tags } from "../dom.js";
import { createThumbnail } from "../images.js";
import { createNote } from "../widgets.js";
import { createRefreshableList } from "./refreshable-list.js";
import { CLUSTERING_TIMEOUT } from "./request-limits.js";

/** @typedef {Api.LibraryFacePage & { total: number, photo_count?: number }} CountedFacePage */

const { bdi, li, p } = tags;
const PAGE_SIZE = 60;

/**
 * Return a paged list of the faces at `path`, each with its photo's name and a "Not them" button.
 * @param {string} path
 * @param {object} options
 * @param {string} options.emptyText
 * @param {string} options.rejectionConsequence A sentence that says what "Not them" does.
 * @param {(counts: { total: number, photo_count?: number }) => void} options.onCount Called with the current counts.
 * @param {() => void} [options.onReject] Called after a face is rejected.
 */
export function createLibraryFaceList(path, { emptyText, rejectionConsequence, onCount, onReject }) {
  /** @param {Api.LibraryFace} face */
  function renderFace({ image: facePath, reference }) {
    const alt = `A face in ${reference}`;

    async function rejectFace() {
      const content = [createThumbnail(facePath, alt), p(rejectionConsequence, " This cannot be undone.")];
      if (!(await showConfirmDialog("Is this someone else?", content, "Remove", { isDestructive: true }))) return;
      await sendRequest(`${facePath}/reject`, { method: "POST" });
      removeAndRefocus(item);
      onReject?.();
      await fetchPage({ limit: 1 }).catch((error) => {
        if (hasErrorCode(error, "unknown_group")) onCount({ total: 0 }); // that was its last face
      });
    }

    const item = li(
      createThumbnail(facePath, alt),
      createNote(bdi(reference)),
      createActionButton("Not them", rejectFace, { className: "small", ariaLabel: `Not them, in ${reference}` }),
    );
    return item;
  }

  /**
   * @param {Query} query
   * @param {AbortSignal} [signal]
   */
  async function fetchPage(query, signal) {
    /** @type {CountedFacePage} */
    const page = await sendRequest(path, { query, signal, ...CLUSTERING_TIMEOUT });
    onCount(page);
    return page;
  }

  /**
   * @param {string | undefined} after
   * @param {number} limit
   * @param {AbortSignal} signal
   */
  async function loadFaces(after, limit, signal) {
    const page = await fetchPage({ after, limit }, signal);
    return { items: page.faces.map(renderFace), next: page.next };
  }

  const faceList = createRefreshableList("grid", PAGE_SIZE, loadFaces, () => emptyText);
  faceList.reload();
  return faceList;
}
