/** The searchable list of the library's photos, including those without a face. */

import { sendRequest } from "../api.js";
import { createActionButton } from "../async-widgets.js";
import { confirmDeletion } from "../dialogs.js";
import { removeAndRefocus, tags } from "../dom.js";
import { createThumbnail } from "../images.js";
import { formatCount } from "../messages.js";
import { createCard, createNote, createRow, createStack, createStatusNote } from "../widgets.js";
import { createPersonLink } from "./person-actions.js";
import { createRefreshableList } from "./refreshable-list.js";
import { CLUSTERING_TIMEOUT } from "./request-limits.js";

/** @typedef {{ image: string, label: string | null, person_id: string | null, group: string | null }} PhotoFace */
/** @typedef {{ photo_id: string, reference: string, references: string[], collage: boolean, faces: PhotoFace[] }} Photo */

const { a, bdi, div, h2, input, li, ul } = tags;
const PAGE_SIZE = 50;
const MAX_SHOWN_FACES = 12;

/** Return the view, which is empty until `refresh` is called. */
export function createPhotoListView() {
  const searchLabel = "Search by file name";
  const searchInput = input({
    type: "search",
    className: "grow",
    ariaLabel: searchLabel,
    placeholder: searchLabel,
    maxLength: 200,
  });
  const countNote = createStatusNote();
  const photoList = createRefreshableList("rows", PAGE_SIZE, loadPhotos, () =>
    searchInput.value ? "No photo has that name." : "The library is empty.",
  );
  let totalCount = 0;

  /** @param {number} count */
  function setTotalCount(count) {
    totalCount = count;
    countNote.textContent = formatCount(count, "photo");
  }

  /**
   * @param {string | undefined} after
   * @param {number} limit
   * @param {AbortSignal} signal
   */
  async function loadPhotos(after, limit, signal) {
    const query = { search: searchInput.value, after, limit };
    /** @type {{ photos: Photo[], total: number, next: string | null }} */
    const page = await sendRequest("/v1/library/photos", { query, signal, ...CLUSTERING_TIMEOUT });
    setTotalCount(page.total);
    return { items: page.photos.map(renderPhoto), next: page.next };
  }

  /**
   * @param {Photo} photo
   * @returns {HTMLElement}
   */
  function renderPhoto({ photo_id: photoId, reference, references, collage, faces }) {
    const photoPath = `/v1/library/photos/${photoId}`;

    async function removePhoto() {
      const consequence = "Its name and its faces are erased from the library. Your file and enrolled pictures stay.";
      if (!(await confirmDeletion(`Remove ${reference}?`, consequence))) return;
      await sendRequest(photoPath, { method: "DELETE" });
      removeAndRefocus(item);
      setTotalCount(totalCount - 1);
    }

    async function toggleCollage() {
      await sendRequest(`${photoPath}/collage`, { method: collage ? "DELETE" : "PUT" });
      await photoList.refresh();
    }

    const otherReferences = references.filter((other) => other !== reference);
    const hiddenCount = faces.length - MAX_SHOWN_FACES;
    const item = li(
      createRow(
        div(
          { className: "grow" },
          h2(bdi(reference)),
          otherReferences.length > 0 && createNote("Also ", bdi(otherReferences.join(", "))),
          !faces.length && createNote("No face"),
        ),
        (collage || faces.length > 1) &&
          createActionButton(collage ? "Not a collage" : "Mirror or collage", toggleCollage, {
            title: "A mirror or a collage may show one person several times.",
          }),
        createActionButton("Remove", removePhoto, { className: "danger", ariaLabel: `Remove ${reference}` }),
      ),
      faces.length > 0 &&
        ul(
          { className: "photo-faces" },
          faces.slice(0, MAX_SHOWN_FACES).map(renderFace),
          hiddenCount > 0 && li(createNote(`and ${hiddenCount} more`)),
        ),
    );
    return item;
  }

  searchInput.oninput = photoList.reload;
  const node = createStack(
    createRow(a({ href: "#people/library" }, "← All groups")),
    createCard(createRow(searchInput, countNote), photoList.node),
  );
  return { node, refresh: photoList.refresh };
}

/** @param {PhotoFace} face */
function renderFace({ image, label, person_id: personId, group }) {
  const personLink = personId && label && createPersonLink(personId, label);
  const groupLink = group && a({ href: `#people/library/${group}` }, "Unnamed");
  return li(createThumbnail(image, ""), personLink || groupLink || createNote("Too unclear"));
}
