/** Modal dialogs. */

import { tags } from "./dom.js";
import { createField, createRow, createTextInput } from "./widgets.js";

const { button, datalist, dialog, form, h2, option, p } = tags;
const SUGGESTION_LIST_ID = "prompt-suggestions";
const NON_BLANK_PATTERN = ".*\\S.*";

/**
 * Show a modal dialog with `buttons` and Cancel, and resolve to the `value` of the submit button that closed it, or to
 * an empty string if the user cancels.
 * @param {string} title
 * @param {Child} content
 * @param {HTMLButtonElement[]} buttons
 * @param {{ isDestructive?: boolean }} [options] A destructive dialog opens with the focus on Cancel.
 * @returns {Promise<string>}
 */
export function showDialog(title, content, buttons, { isDestructive = false } = {}) {
  const cancelButton = button({ formNoValidate: true, autofocus: isDestructive }, "Cancel");
  const body = typeof content === "string" ? p(content) : content;
  const node = dialog(
    { ariaLabel: title },
    form({ method: "dialog" }, h2(title), body, createRow(buttons, cancelButton)),
  );
  document.body.append(node);
  node.showModal();
  return new Promise((resolve) => {
    node.onclose = () => {
      node.remove();
      resolve(node.returnValue);
    };
  });
}

/**
 * Show a modal dialog, and resolve to whether the user confirmed it.
 * @param {string} title
 * @param {Child} content
 * @param {string} confirmLabel The text of the confirm button.
 * @param {{ isDestructive?: boolean }} [options] See `showDialog`.
 */
export async function showConfirmDialog(title, content, confirmLabel, { isDestructive = false } = {}) {
  const confirmButton = button({ className: isDestructive ? "danger" : "primary", value: "confirm" }, confirmLabel);
  const value = await showDialog(title, content, [confirmButton], { isDestructive });
  return value === confirmButton.value;
}

/**
 * Show a dialog with a button for each choice, the first being the default. See `showDialog` for the result.
 * @param {string} title
 * @param {Child} content
 * @param {Record<string, string>} labelsByValue
 */
export function showChoiceDialog(title, content, labelsByValue) {
  const buttons = Object.entries(labelsByValue).map(([value, label], index) =>
    button({ className: index === 0 ? "primary" : "", value }, label),
  );
  return showDialog(title, content, buttons);
}

/**
 * Show a dialog with one text field, and resolve to the trimmed text, or to null if the user cancels.
 * @param {string} title
 * @param {string} fieldLabel
 * @param {string} confirmLabel
 * @param {Partial<HTMLInputElement> & { description?: Child, suggestions?: string[] }} [options] The input's properties,
 *   content to show above it, and values to autocomplete.
 */
export async function showPromptDialog(title, fieldLabel, confirmLabel, options = {}) {
  const { description, suggestions = [], ...properties } = options;
  const input = createTextInput({ pattern: NON_BLANK_PATTERN, onfocus: () => input.select(), ...properties });
  const suggestionList =
    suggestions.length > 0 &&
    datalist(
      { id: SUGGESTION_LIST_ID },
      suggestions.map((value) => option({ value })),
    );
  if (suggestionList) input.setAttribute("list", SUGGESTION_LIST_ID);
  const content = [description, createField(fieldLabel, input), suggestionList];
  const isConfirmed = await showConfirmDialog(title, content, confirmLabel);
  return isConfirmed ? input.value.trim() : null;
}

/**
 * Ask before an irreversible deletion, and resolve to whether the user confirmed it.
 * @param {string} title
 * @param {string} consequence A sentence that says what is deleted.
 */
export const confirmDeletion = (title, consequence) =>
  showConfirmDialog(title, `${consequence} This cannot be undone.`, "Delete", { isDestructive: true });
