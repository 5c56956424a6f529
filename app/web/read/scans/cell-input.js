/** The one input in which the current cell is edited. It keeps the focus, so a phone's keyboard stays open. */

import { tags } from "../../dom.js";

const { button, div, input } = tags;
/** The signs that a phone's numeric keyboard may lack. */
const EXTRA_CHARACTERS = { "-": "Minus", ".": "Point", ",": "Comma", "/": "Slash", ":": "Colon", " ": "Space" };

/**
 * Return the input, and a row of sign keys for touch screens.
 * @param {() => void} onType Called whenever the user changes the text.
 */
export function createCellInput(onType) {
  const node = input({
    id: "cell-input",
    inputMode: "decimal",
    enterKeyHint: "next",
    autocomplete: "off",
    spellcheck: false,
    maxLength: 200,
  });
  /** Whether the text was typed, and has not been passed on to be saved. */
  let isDirty = false;

  function markDirty() {
    isDirty = true;
    onType();
  }

  /** @param {string} characters They replace the selection. */
  function insertText(characters) {
    if (node.readOnly) return;
    node.focus();
    node.setRangeText(characters, node.selectionStart ?? 0, node.selectionEnd ?? 0, "end");
    markDirty();
  }

  /** Unlike `select()`, this does not move the focus. */
  const selectAll = () => node.setSelectionRange(0, node.value.length);

  node.oninput = markDirty;
  const keys = Object.entries(EXTRA_CHARACTERS).map(([character, ariaLabel]) =>
    button({ type: "button", ariaLabel, onclick: () => insertText(character) }, character.trim() || "␣"),
  );
  return {
    node,
    signKeys: div({ className: "button-group sign-keys" }, keys),
    insertText,
    isDirty: () => isDirty,
    isAllSelected: () => node.selectionStart === 0 && node.selectionEnd === node.value.length,

    /** Return the typed text, or undefined if there is none. What is typed next replaces it, for the next cell. */
    takeTypedText() {
      const typedText = isDirty ? node.value : undefined;
      isDirty = false;
      selectAll();
      return typedText;
    },

    /** @param {string} text Shown and selected, unless the user has typed ahead. */
    showText(text) {
      if (isDirty) return;
      node.value = text;
      selectAll();
    },

    /** @param {string} text Typed text that could not be saved. */
    restoreTypedText(text) {
      node.value = text;
      isDirty = true;
      selectAll();
    },
  };
}
