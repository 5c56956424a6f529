/** The Everyone screen, which lists and searches the enrolled people. */

import { sendRequest } from "../api.js";
import { createActionButton } from "../async-widgets.js";
import { removeAndRefocus, tags } from "../dom.js";
import { createThumbnail } from "../images.js";
import { formatCount } from "../messages.js";
import { createCard, createNote, createRow, createStatusNote } from "../widgets.js";
import { loadPersonView } from "./person.js";
import { createPersonLink, deletePerson, renamePerson } from "./person-actions.js";
import { createRefreshableList } from "./refreshable-list.js";
import { createPeopleScreen } from "./screen.js";

const { a, div, h2, input, li } = tags;
const PAGE_SIZE = 50;

/** Create the Everyone screen. The route's argument is the id of a person to show instead of the list. */
export function createPeopleListScreen() {
  const listView = createListView(); // kept, so that its search text and its length survive navigation
  return createPeopleScreen(async ({ argument: personId, signal }) => {
    if (personId) return loadPersonView(personId, signal);
    await listView.refresh();
    return listView.node;
  });
}

function createListView() {
  const searchInput = input({
    type: "search",
    className: "grow",
    ariaLabel: "Search by name",
    placeholder: "Search by name",
    maxLength: 200,
  });
  const countNote = createStatusNote();
  const peopleList = createRefreshableList("rows", PAGE_SIZE, loadPeople, () =>
    searchInput.value ? "Nobody has that name." : ["Nobody yet. ", a({ href: "#people" }, "Enrol someone"), "."],
  );
  let totalCount = 0;

  /** @param {number} count */
  function setTotalCount(count) {
    totalCount = count;
    countNote.textContent = formatCount(count, "person", "people");
  }

  /**
   * @param {string | undefined} after
   * @param {number} limit
   * @param {AbortSignal} signal
   */
  async function loadPeople(after, limit, signal) {
    const query = { search: searchInput.value, after, limit };
    /** @type {Api.PeoplePage} */
    const page = await sendRequest("/v1/people", { query, signal });
    setTotalCount(page.total);
    return { items: page.people.map(renderPerson), next: page.next };
  }

  /**
   * Return the row for `person`. Its actions update rows in place, so the list keeps its scroll position.
   * @param {Api.Person} person
   * @returns {HTMLElement}
   */
  function renderPerson(person) {
    function removeItem() {
      removeAndRefocus(item);
      setTotalCount(totalCount - 1);
    }

    async function handleRename() {
      const updatedPerson = await renamePerson(person);
      if (!updatedPerson) return;
      const wasMerged = updatedPerson.person_id !== person.person_id;
      if (wasMerged) removeItem();
      const updatedItem = renderPerson(updatedPerson);
      peopleList.list.querySelector(`[data-person-id="${updatedPerson.person_id}"]`)?.replaceWith(updatedItem);
      if (!wasMerged) updatedItem.querySelector("button")?.focus();
    }

    async function handleDelete() {
      if (await deletePerson(person)) removeItem();
    }

    const link = createPersonLink(person.person_id, person.name);
    const item = li(
      createRow(
        person.image ? createThumbnail(person.image, "") : div({ className: "thumbnail" }),
        div({ className: "grow" }, h2(link), createNote(formatCount(person.face_count, "picture"))),
        createActionButton("Rename", handleRename, { ariaLabel: `Rename ${person.name}` }),
        createActionButton("Delete", handleDelete, { className: "danger", ariaLabel: `Delete ${person.name}` }),
      ),
    );
    item.dataset.personId = person.person_id;
    return item;
  }

  searchInput.oninput = peopleList.reload;
  return { node: createCard(createRow(searchInput, countNote), peopleList.node), refresh: peopleList.refresh };
}
