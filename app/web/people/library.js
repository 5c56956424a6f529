/** The Library screen, which uploads photos and lists their unknown faces in groups to name, merge or ignore. */

import { hasErrorCode, sendRequest } from "../api.js";
import { createActionButton, createAsyncPanel } from "../async-widgets.js";
import { confirmDeletion, showConfirmDialog } from "../dialogs.js";
import { focusElement, tags } from "../dom.js";
import { setFileHandler } from "../files.js";
import { formatCount } from "../messages.js";
import { createCard, createDropZone, createFileButton, createNote, createRadioGroup, createRow } from "../widgets.js";
import { createGroupCard, getGroupPath, loadGroupView } from "./group.js";
import { createPhotoListView } from "./library-photos.js";
import { createLibraryUploader } from "./library-upload.js";
import { createRefreshableList } from "./refreshable-list.js";
import { CLUSTERING_TIMEOUT, MAX_PAGE_SIZE } from "./request-limits.js";
import { createPeopleScreen } from "./screen.js";

const { a, b, div, p } = tags;
const PAGE_SIZE = 24;
const PAGE_OVERLAP = 200;
const PHOTO_LIST_ARGUMENT = "photos";
const FILTER_LABELS = { frequent: "Seen often", all: "All", ignored: "Ignored" };
const FILTER_QUERIES = { frequent: { min_size: 2 }, all: {}, ignored: { ignored: true } };

/** Create the Library screen. The route's argument is `photos` for the list of photos, or the id of a group. */
export function createLibraryScreen() {
  // Both are kept, so that an upload and the lists' lengths survive navigation.
  const libraryView = createLibraryView();
  const photoListView = createPhotoListView();
  return createPeopleScreen(async ({ argument, signal }) => {
    if (argument && argument !== PHOTO_LIST_ARGUMENT) return loadGroupView(argument, signal);
    const view = argument ? photoListView : libraryView;
    await view.refresh();
    return view.node;
  });
}

function createLibraryView() {
  const summaryPanel = createAsyncPanel({ className: "grow" });
  const uploader = createLibraryUploader(refresh);
  const uploadCard = createCard(
    createDropZone("Choose photos", uploader.uploadFiles),
    createRow(summaryPanel.node, createFileButton("Choose a folder", uploader.uploadFiles, { webkitdirectory: true })),
    createNote("The server keeps each face and the photo's name, and not the photo."),
    uploader.node,
  );
  const groupList = createRefreshableList("groups", PAGE_SIZE, loadGroups, () => "There is no group here.");
  const filter = createRadioGroup("Which groups", FILTER_LABELS, groupList.reload);
  const mergeBar = div(
    { className: "row floating", hidden: true },
    createActionButton("Merge the selected", mergeSelectedGroups, { className: "primary" }),
  );
  const groupSection = div(
    { className: "stack", hidden: true },
    createRow(filter.node, createActionButton("Empty the library", clearLibrary, { className: "small danger" })),
    groupList.node,
    mergeBar,
  );

  /** Return the checkbox of each listed group that is still unnamed. */
  const listCheckboxes = () => [...groupList.list.querySelectorAll("input")].filter(({ type }) => type === "checkbox");
  const listSelectedCheckboxes = () => listCheckboxes().filter((checkbox) => checkbox.checked);
  /** @param {Api.Group} group */
  const renderGroup = (group) =>
    createGroupCard(group, { onChange: handleGroupChange, onSelectionChange: updateMergeBar });

  function updateMergeBar() {
    mergeBar.hidden = listSelectedCheckboxes().length < 2;
  }

  /**
   * @param {number} offset
   * @param {number} limit
   * @param {AbortSignal} [signal]
   * @returns {Promise<Api.GroupPage>}
   */
  function fetchGroups(offset, limit, signal) {
    const query = { ...FILTER_QUERIES[filter.getValue()], offset, limit };
    return sendRequest("/v1/library/groups", { query, signal, ...CLUSTERING_TIMEOUT });
  }

  /**
   * Naming a group also removes that person's other groups from the server's list, which shifts the offsets. Each page
   * therefore overlaps the previous ones, so that no group is skipped.
   * @param {boolean | undefined} isNextPage
   * @param {number} pageSize
   * @param {AbortSignal} signal
   * @returns {Promise<{ items: HTMLElement[], next: boolean }>}
   */
  async function loadGroups(isNextPage, pageSize, signal) {
    const listedIds = new Set(isNextPage ? listCheckboxes().map((checkbox) => checkbox.value) : []);
    const offset = Math.max(0, listedIds.size - PAGE_OVERLAP);
    const limit = listedIds.size - offset + pageSize;
    const page = await fetchGroups(offset, limit, signal);
    if (!isNextPage) mergeBar.hidden = true;
    const newGroups = page.groups.filter(({ group: groupId }) => !listedIds.has(groupId));
    return { items: newGroups.map(renderGroup), next: offset + limit < page.total };
  }

  /** Replace or remove the cards of the groups that have changed size. The others keep what was typed into them. */
  async function updateChangedCards() {
    const checkboxes = listCheckboxes();
    if (checkboxes.length > MAX_PAGE_SIZE - PAGE_SIZE) return;
    const { groups } = await fetchGroups(0, checkboxes.length + PAGE_SIZE);
    const groupsById = new Map(groups.map((group) => [group.group, group]));
    for (const checkbox of checkboxes) {
      const card = checkbox.closest("li");
      const group = groupsById.get(checkbox.value);
      if (!group) card?.remove();
      else if (card?.dataset.size !== String(group.size)) card?.replaceWith(renderGroup(group));
    }
    updateMergeBar();
  }

  function handleGroupChange() {
    updateSummary();
    updateChangedCards().catch(groupList.refresh); // which shows the error
  }

  function updateSummary() {
    return summaryPanel.run("", async (signal) => {
      /** @type {Api.LibrarySummary} */
      const counts = await sendRequest("/v1/library", { signal, ...CLUSTERING_TIMEOUT });
      groupSection.hidden = !counts.photos;
      return p(
        a({ href: `#people/library/${PHOTO_LIST_ARGUMENT}` }, b(formatCount(counts.photos, "photo"))),
        ` with ${formatCount(counts.faces, "face")}, of which ${counts.named_faces.toLocaleString("en")} named`,
      );
    });
  }

  async function refresh() {
    await Promise.all([updateSummary(), groupList.refresh()]);
  }

  async function mergeSelectedGroups() {
    const [target, ...sources] = listSelectedCheckboxes();
    const title = `Merge ${sources.length + 1} groups?`;
    if (!(await showConfirmDialog(title, "Their faces are then taken for one person's.", "Merge"))) return;
    /** @type {Api.Group | undefined} */
    let mergedGroup;
    try {
      for (const source of sources) {
        const result = await mergeGroup(source.value, target.value);
        if (result) source.closest("li")?.remove();
        mergedGroup = result ?? mergedGroup;
      }
    } finally {
      if (mergedGroup) {
        const mergedCard = renderGroup(mergedGroup);
        target.closest("li")?.replaceWith(mergedCard);
        focusElement(mergedCard);
      }
    }
    updateMergeBar();
  }

  async function clearLibrary() {
    const consequence = "Every photo's name and faces are erased. Enrolled people stay.";
    if (!(await confirmDeletion("Empty the library?", consequence))) return;
    await uploader.stopUpload();
    await sendRequest("/v1/library", { method: "DELETE" });
    await refresh();
  }

  const node = div({ className: "stack compact" }, uploadCard, groupSection);
  return { node: setFileHandler(node, uploader.uploadFiles), refresh };
}

/**
 * Merge the group `sourceId` into `targetId`, after asking if they hold two faces of one photo.
 * @param {string} sourceId
 * @param {string} targetId
 * @returns {Promise<Api.Group | undefined>} Undefined if the user cancels.
 */
async function mergeGroup(sourceId, targetId) {
  const path = `${getGroupPath(sourceId)}/merge`;
  try {
    return await sendRequest(path, { method: "POST", query: { into: targetId } });
  } catch (error) {
    if (!hasErrorCode(error, "same_photo")) throw error;
    if (!(await showConfirmDialog("Is it a mirror or a collage?", error.message, "Merge anyway"))) return undefined;
    return sendRequest(path, { method: "POST", query: { into: targetId, override: "same_photo" } });
  }
}
