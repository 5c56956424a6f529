/** The card and the view of a group: a cluster of library faces of one unknown person. */

import { sendRequest } from "../api.js";
import { createActionButton, createAsyncPanel } from "../async-widgets.js";
import { confirmDeletion } from "../dialogs.js";
import { removeAndRefocus, setChildren, tags } from "../dom.js";
import { createThumbnail } from "../images.js";
import { formatCount } from "../messages.js";
import { createCard, createForm, createNotice, createRow, createStack, createTextInput } from "../widgets.js";
import { createCheckButtons, isFailedCheck } from "./enrolment-checks.js";
import { createLibraryFaceList } from "./library-faces.js";
import { createPersonLink, suggestNames } from "./person-actions.js";
import { CLUSTERING_TIMEOUT } from "./request-limits.js";

/** @import { EnrolmentQuery } from "./enrolment-checks.js" */

const { a, button, div, h2, input, label, li, p } = tags;

/**
 * Return the API path of the group `groupId`.
 * @param {string} groupId
 */
export const getGroupPath = (groupId) => `/v1/library/groups/${encodeURIComponent(groupId)}`;

/**
 * Return the form that enrols a group under a name, and the panel for its errors and failed checks.
 * @param {string} groupId
 * @param {(person: Api.Person) => void} onNamed
 */
function createNamingForm(groupId, onNamed) {
  const question = "Who is this?";
  const nameInput = createTextInput({
    className: "grow",
    ariaLabel: question,
    placeholder: question,
    onfocus: suggestNames,
  });
  const panel = createAsyncPanel();

  /** @param {Partial<EnrolmentQuery>} [query] */
  function submitName({ name = nameInput.value, override } = {}) {
    panel.run("Naming", async () => {
      try {
        const options = { method: "POST", query: { override }, json: { name }, ...CLUSTERING_TIMEOUT };
        onNamed(await sendRequest(`${getGroupPath(groupId)}/name`, options));
      } catch (error) {
        if (!isFailedCheck(error)) throw error;
        const callbacks = { onRetry: submitName, onDismiss: () => panel.show() };
        const buttons = createCheckButtons(error.problem, { name, override }, nameInput, callbacks);
        return createNotice(p({ role: "alert" }, error.message), buttons);
      }
    });
  }

  return [createForm("row", submitName, nameInput, button("Name")), panel.node];
}

/**
 * Return the list item for a group. Its checkbox's value is the group's id, and `data-size` is its face count.
 * @param {Api.Group} group
 * @param {object} callbacks
 * @param {() => void} callbacks.onChange Called after the group is named, ignored or no longer ignored.
 * @param {() => void} callbacks.onSelectionChange Called when its checkbox is toggled or removed.
 */
export function createGroupCard({ group: groupId, size, faces, ignored }, { onChange, onSelectionChange }) {
  async function toggleIgnored() {
    await sendRequest(`${getGroupPath(groupId)}/ignored`, { method: ignored ? "DELETE" : "PUT" });
    removeAndRefocus(node);
    onChange();
  }

  /** @param {Api.Person} person */
  function showNamedPerson(person) {
    const link = createPersonLink(person.person_id, person.name);
    setChildren(node, thumbnails, p("Named ", link, "."));
    link.focus({ preventScroll: true });
    onSelectionChange();
    onChange();
  }

  const thumbnails = div(
    { className: "faces" },
    faces.map((face) => createThumbnail(face.image, `A face in ${face.reference}`)),
  );
  const checkbox = input({ type: "checkbox", value: groupId, onchange: onSelectionChange });
  const node = li(
    { className: "card" },
    thumbnails,
    createRow(
      a({ className: "grow", href: `#people/library/${groupId}` }, formatCount(size, "face")),
      label({ className: "checkbox-label" }, checkbox, "Select"),
      createActionButton(ignored ? "Stop ignoring" : "Ignore", toggleIgnored, { className: "small" }),
    ),
    createNamingForm(groupId, showNamedPerson),
  );
  node.dataset.size = String(size);
  return node;
}

/**
 * Resolve to the view that lists all faces of the group `groupId`.
 * @param {string} groupId
 * @param {AbortSignal} signal
 */
export async function loadGroupView(groupId, signal) {
  const groupPath = getGroupPath(groupId);
  /** @type {Api.Group} */
  const { size } = await sendRequest(groupPath, { signal, ...CLUSTERING_TIMEOUT });

  async function deleteGroup() {
    const consequence =
      "They are erased from the library, with the photos that show nobody else. The same files will not bring them back.";
    if (!(await confirmDeletion("Forget these faces?", consequence))) return;
    await sendRequest(groupPath, { method: "DELETE" });
    location.replace("#people/library");
  }

  /** @param {number} faceCount */
  const formatTitle = (faceCount) => `${formatCount(faceCount, "face")} of one person`;
  const title = h2(formatTitle(size));
  const faceList = createLibraryFaceList(`${groupPath}/faces`, {
    emptyText: "No face is left.",
    rejectionConsequence: "The face leaves this group.",
    onCount({ total }) {
      title.textContent = formatTitle(total);
      if (!total && title.isConnected) location.replace("#people/library");
    },
  });
  return createStack(
    createRow(a({ href: "#people/library" }, "← All groups")),
    createCard(
      createRow(title, createActionButton("Forget", deleteGroup, { className: "danger" })),
      createNamingForm(groupId, (person) => location.replace(`#people/all/${person.person_id}`)),
      faceList.node,
    ),
  );
}
