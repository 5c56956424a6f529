/** The header button that shows the API key's permissions, and the dialog that changes the key. The dialog opens only
 * on a click. A change dispatches `keychange` on the window. */

import { ApiError, getStoredKey, hasErrorCode, sendRequest, setStoredKey } from "./api.js";
import { showConfirmDialog } from "./dialogs.js";
import { setChildren, tags } from "./dom.js";
import { createErrorMessage, createField, createNote, createNotice, createTextInput } from "./widgets.js";

const { button, code, p, span } = tags;
const PRINTABLE_ASCII_PATTERN = "\\s*[!-~]*\\s*";
const headerButton = /** @type {HTMLButtonElement} */ (document.getElementById("key"));
/** @type {string | null} */
let keyDescription = null;

/**
 * Resolve to the stored key's collection. Rejects with `unauthorized` if no key is stored.
 * @param {{ signal?: AbortSignal, requiresManagement?: boolean }} [options] With `requiresManagement`, it rejects with
 *   `forbidden` if the key may only identify.
 */
export async function fetchCollection({ signal, requiresManagement = false } = {}) {
  if (!getStoredKey()) throw new ApiError({ code: "unauthorized" });
  /** @type {Api.Collection} */
  const collection = await sendRequest("/v1/collection", { signal });
  if (requiresManagement && !collection.may_manage) throw new ApiError({ code: "forbidden" });
  return collection;
}

/**
 * Return a notice that shows `message` and a button that opens the key dialog. It also updates the header
 * button, since the stored key may have been revoked.
 * @param {string} message
 * @param {() => void} [onKeyChange] Called if the key is changed through this button.
 */
export function createKeyNotice(message, onKeyChange) {
  async function changeKey() {
    if (await showKeyDialog()) onKeyChange?.();
  }
  updateKeyButton();
  const label = getStoredKey() ? "Change the key" : "Enter the key";
  return createNotice(p(message), button({ className: "small", onclick: changeKey }, label));
}

/** Make the header button open the key dialog, and show the stored key's permissions on it. */
export function initializeKeyButton() {
  headerButton.onclick = () => showKeyDialog();
  updateKeyButton();
}

/** @param {Api.Collection} collection */
const describePermissions = ({ name, may_manage }) => `${name} · ${may_manage ? "manages" : "identifies only"}`;

async function updateKeyButton() {
  keyDescription = getStoredKey() && (await fetchCollection().then(describePermissions, () => "not accepted"));
  setChildren(headerButton, "Key", keyDescription && span(`: ${keyDescription}`));
}

/**
 * Ask for a key until the server accepts one or the user cancels, and resolve to whether the stored key was changed.
 * @param {string} [errorMessage] Why the previous attempt failed.
 * @returns {Promise<boolean>}
 */
async function showKeyDialog(errorMessage) {
  const input = createTextInput({ type: "password", pattern: PRINTABLE_ASCII_PATTERN, required: !getStoredKey() });
  const content = [
    p(
      ["If the server was started with ", code("FIVESIGHT_API_KEY"), ", it is that. "],
      ["Otherwise ", code("fivesight keys show"), " prints it there."],
    ),
    keyDescription && p(`In use: ${keyDescription}`),
    createField("Key", input),
    createNote(
      "It stays in this tab until you close it.",
      getStoredKey() && " Leave it empty to forget the one in use.",
    ),
    errorMessage && createErrorMessage(errorMessage),
  ];
  if (!(await showConfirmDialog("The key", content, "Use this key"))) return false;
  const key = input.value.trim();
  try {
    if (key) await sendRequest("/v1/collection", { key });
  } catch (error) {
    if (!(error instanceof Error)) throw error;
    return showKeyDialog(hasErrorCode(error, "unauthorized") ? "That key was refused." : error.message);
  }
  setStoredKey(key);
  updateKeyButton();
  dispatchEvent(new Event("keychange"));
  return true;
}
