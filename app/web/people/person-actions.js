/** Renames, merges and deletes a person, each after a dialog. */

import { hasErrorCode, sendRequest } from "../api.js";
import { showConfirmDialog, showPromptDialog } from "../dialogs.js";
import { setChildren, tags } from "../dom.js";
import { createNote } from "../widgets.js";
import { CLUSTERING_TIMEOUT, MAX_PAGE_SIZE } from "./request-limits.js";

const { datalist, input, label, option, p } = tags;
const MAX_NAME_SUGGESTIONS = 8;
const nameSuggestions = datalist({ id: "enrolled-names" });
const nameCollator = new Intl.Collator("en", { sensitivity: "base", ignorePunctuation: true });

/** @typedef {(previous: Api.Person, current: Api.Person | null) => void} PersonChangeListener */
/** @type {Set<WeakRef<PersonChangeListener>>} */
const changeListeners = new Set();

/**
 * Call `listener` after a person is renamed, merged or deleted, for as long as the caller keeps a reference to it.
 * @param {PersonChangeListener} listener `current` is null after a deletion.
 */
export function addPersonChangeListener(listener) {
  changeListeners.add(new WeakRef(listener));
}

/** @type {PersonChangeListener} */
function notifyChangeListeners(previous, current) {
  for (const reference of changeListeners) {
    const listener = reference.deref();
    if (listener) listener(previous, current);
    else changeListeners.delete(reference);
  }
}

/**
 * Return the API path of the person `personId`.
 * @param {string} personId
 */
export const getPersonPath = (personId) => `/v1/people/${encodeURIComponent(personId)}`;

/**
 * Return a link to the view of the person `personId`.
 * @param {string} personId
 * @param {string} name
 */
export const createPersonLink = (personId, name) => tags.a({ href: `#people/all/${personId}` }, tags.bdi(name));

/**
 * Ask for a new name. Resolves to the updated person, who has another id after a merge, or to null if the user cancels.
 * @param {Api.Person} person
 */
export async function renamePerson(person) {
  const name = await showPromptDialog(`Rename ${person.name}`, "New name", "Rename", { value: person.name });
  return name ? renameOrMerge(person, name) : null;
}

/**
 * Ask whom to merge `person` into. Resolves to the merged person, or to null if the user cancels.
 * @param {Api.Person} person
 */
export async function mergePerson(person) {
  const description = createNote(`All of ${person.name}'s pictures go to the person whom you name.`);
  const name = await showPromptDialog(`Merge ${person.name}`, "Into", "Go on", { description, onfocus: suggestNames });
  if (!name) return null;
  /** @type {Api.PeoplePage} */
  const { people } = await sendRequest("/v1/people", { query: { search: name, limit: MAX_PAGE_SIZE } });
  const others = people.filter((match) => match.person_id !== person.person_id);
  const target =
    others.find((match) => match.name === name) ?? others.find((match) => !nameCollator.compare(match.name, name));
  if (!target) throw new Error(`Nobody else is named ${name}.`);
  return confirmMerge(person, target.name);
}

/**
 * Rename `person`. If `name` is another person's, or differs from it only in case or punctuation, offer a merge.
 * @param {Api.Person} person
 * @param {string} name
 * @returns {Promise<Api.Person | null>}
 */
async function renameOrMerge(person, name) {
  try {
    return await sendRename(person, name, { merge: false });
  } catch (error) {
    if (!hasErrorCode(error, "name_taken", "similar_name")) throw error;
    return confirmMerge(person, error.problem.person?.name ?? name);
  }
}

/**
 * Ask before merging `person` into the person `targetName`. Resolves to the merged person, or to null.
 * @param {Api.Person} person
 * @param {string} targetName
 */
async function confirmMerge(person, targetName) {
  const consequence = `${targetName} is enrolled already. Merging makes the two one person, and cannot be undone.`;
  if (!(await showConfirmDialog(`Merge ${person.name} into ${targetName}?`, consequence, "Merge"))) return null;
  return sendRename(person, targetName, { merge: true });
}

/**
 * @param {Api.Person} person
 * @param {string} name
 * @param {{ merge: boolean }} query
 */
async function sendRename(person, name, query) {
  /** @type {Api.Person} */
  const updatedPerson = await sendRequest(getPersonPath(person.person_id), { method: "PATCH", query, json: { name } });
  notifyChangeListeners(person, updatedPerson);
  return updatedPerson;
}

/**
 * Ask before deleting `person`, and resolve to whether they were deleted.
 * @param {Api.Person} person
 */
export async function deletePerson(person) {
  const keepPhotosCheckbox = input({ type: "checkbox" });
  const content = [
    p("Their enrolled pictures and their faces in the library are erased. This cannot be undone."),
    label({ className: "checkbox-label" }, keepPhotosCheckbox, "Keep their faces in the library, unnamed"),
  ];
  if (!(await showConfirmDialog(`Delete ${person.name}?`, content, "Delete", { isDestructive: true }))) return false;
  const query = { keep_photos: keepPhotosCheckbox.checked };
  await sendRequest(getPersonPath(person.person_id), { method: "DELETE", query, ...CLUSTERING_TIMEOUT });
  notifyChangeListeners(person, null);
  return true;
}

/**
 * An input's `onfocus` handler, which makes it suggest the enrolled names that match its text.
 * @param {FocusEvent} event
 */
export function suggestNames({ target: nameInput }) {
  if (!(nameInput instanceof HTMLInputElement)) return;
  nameInput.after(nameSuggestions);
  nameInput.setAttribute("list", nameSuggestions.id);
  nameInput.oninput = async () => {
    const search = nameInput.value;
    /** @type {Promise<Api.PeoplePage>} */
    const request = sendRequest("/v1/people", { query: { search, limit: MAX_NAME_SUGGESTIONS } });
    const { people } = await request.catch(() => ({ people: [] }));
    const isCurrentSearch = search === nameInput.value;
    if (isCurrentSearch) setChildren(nameSuggestions, ...people.map(({ name }) => option({ value: name })));
  };
}
