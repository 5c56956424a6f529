/** The inputs for a draft's checks, and buttons that write names and totals into them. */

import { setChildren, tags } from "../../dom.js";
import { createNote, createRow } from "../../widgets.js";
import { quoteName } from "./draft.js";

/** @import { Draft } from "./draft.js" */

const { bdi, button, code, div, input, li, ul } = tags;
const MAX_CHECK_LENGTH = 2000;
const OPERATORS = ["=", "+", "-"];

/**
 * Return the form for the checks of `draft`, which updates itself.
 * @param {Draft} draft
 */
export function createChecksForm(draft) {
  const checkList = ul({ className: "stack tight" });
  const tokenButtons = div({ className: "field-list check-tokens", role: "group", ariaLabel: "Insert in the check" });
  const addButtons = createRow();
  /** @type {HTMLInputElement | undefined} */
  let latestInput;
  /** @type {string | undefined} */
  let shownFieldsId;

  /** @param {string} expression */
  function addCheck(expression) {
    draft.setChecks([...draft.definition.checks, expression]);
    if (!expression) checkList.lastElementChild?.querySelector("input")?.focus();
  }

  /** @param {number} index */
  function createCheckItem(index) {
    const node = input({
      className: "grow",
      ariaLabel: `Check ${index + 1}`,
      maxLength: MAX_CHECK_LENGTH,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: false,
    });
    node.oninput = () => draft.setChecks(draft.definition.checks.with(index, node.value), node);
    node.onfocus = () => {
      latestInput = node;
      tokenButtons.hidden = false;
    };
    const deleteButton = button({ className: "small", ariaLabel: `Delete check ${index + 1}` }, "×");
    deleteButton.onclick = () => {
      draft.setChecks(draft.definition.checks.toSpliced(index, 1));
      if (!deleteButton.isConnected) addButtons.querySelector("button")?.focus();
    };
    return li({ className: "row" }, node, deleteButton);
  }

  /** @param {string} token */
  function insertToken(token) {
    if (!latestInput?.isConnected) return;
    const text = OPERATORS.includes(token) ? ` ${token} ` : token;
    latestInput.setRangeText(text, latestInput.selectionStart ?? 0, latestInput.selectionEnd ?? 0, "end");
    latestInput.dispatchEvent(new Event("input"));
    latestInput.focus();
  }

  /** @param {Api.Field} table */
  function createTotalsButtons({ name }) {
    return ["column", "row"].map((axis) => {
      const onclick = () => addCheck(`${axis}_totals(${quoteName(name)})`);
      return button({ className: "small", onclick }, `Add ${axis} totals of `, bdi(name));
    });
  }

  function render() {
    const { fields, checks } = draft.definition;
    while (checkList.children.length > checks.length) checkList.lastChild?.remove();
    while (checkList.children.length < checks.length) checkList.append(createCheckItem(checkList.children.length));
    for (const [index, node] of [...checkList.querySelectorAll("input")].entries()) {
      if (node.value !== checks[index]) node.value = checks[index];
    }
    tokenButtons.hidden = !latestInput?.isConnected;

    const tokens = fields.map(({ name, row_count }) => (row_count ? `sum(${quoteName(name)})` : quoteName(name)));
    if (JSON.stringify(tokens) === shownFieldsId) return;
    shownFieldsId = JSON.stringify(tokens);
    const buttons = [...tokens, ...OPERATORS].map((token) =>
      button({ className: "small", tabIndex: -1, onclick: () => insertToken(token) }, bdi(token)),
    );
    setChildren(tokenButtons, buttons);
    const tables = fields.filter((field) => field.row_count);
    setChildren(addButtons, addButton, tables.map(createTotalsButtons));
  }

  const addButton = button({ className: "small", onclick: () => addCheck("") }, "Add a check");
  draft.addEventListener("change", render);
  render();
  const hint = createNote("A sum that the form carries, such as ", code("total = first + second"), ".");
  return div({ className: "stack" }, hint, checkList, tokenButtons, addButtons);
}
