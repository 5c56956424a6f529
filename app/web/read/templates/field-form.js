/** The list of a draft's fields, in the order of the spreadsheet's columns, and the form for the selected one. */

import { setChildren, tags } from "../../dom.js";
import { createField, createNote, createRow, createTextInput } from "../../widgets.js";

/** @import { Draft } from "./draft.js" */

const { bdi, button, datalist, div, input, label, li, option, ul } = tags;
const MAX_NAME_LENGTH = 64;
const MAX_AXIS_COUNT = 100;
const DEFAULT_AXIS_COUNT = 2;
const PATTERN_EXAMPLES = {
  integer: "Whole numbers",
  decimal: "Decimals",
  "-?decimal": "Decimals that may be negative",
  date: "Dates",
  time: "Times",
  "d{5}": "Five digits",
  "d{0,3}.dd": "Two decimal places",
};

/**
 * Return the form for `draft`, which updates itself.
 * @param {Draft} draft
 * @param {object} callbacks
 * @param {() => void} callbacks.onSelect Called when a field is chosen in the list.
 * @param {() => void} callbacks.onNamed Called when Enter is pressed in the name.
 */
export function createFieldForm(draft, { onSelect, onNamed }) {
  const fieldList = ul({ className: "field-list", ariaLabel: "Fields" });
  const nameInput = createTextInput({ maxLength: MAX_NAME_LENGTH, onchange: renameField });
  const nameError = div({ className: "invalid", role: "status" });
  const patternInput = createTextInput({ required: false, placeholder: "Any number" });
  const patternOptions = Object.entries(PATTERN_EXAMPLES).map(([value, text]) => option({ value }, text));
  const patternList = datalist({ id: "pattern-examples" }, patternOptions);
  const tableCheckbox = input({ type: "checkbox", onchange: toggleTable });
  const rowCountInput = createCountInput("row_count");
  const columnCountInput = createCountInput("column_count");
  const countFields = [createField("Rows", rowCountInput), createField("Columns", columnCountInput)];
  const form = div(
    { className: "stack field-form" },
    createRow(createField("Field name", nameInput), createField("Pattern", patternInput), patternList),
    nameError,
    createRow(label({ className: "checkbox-label" }, tableCheckbox, "A table"), countFields),
    createRow(
      button({ className: "small repeatable", onclick: () => draft.moveField(-1) }, "Earlier column"),
      button({ className: "small repeatable", onclick: () => draft.moveField(1) }, "Later column"),
      button({ className: "small danger", onclick: () => draft.deleteField() }, "Delete field"),
    ),
  );
  const emptyNote = createNote("No fields yet.");
  /** @type {Api.Field | undefined} */
  let shownField;

  /** @param {"row_count" | "column_count"} property */
  function createCountInput(property) {
    const node = input({ type: "number", min: "1", max: String(MAX_AXIS_COUNT), required: true });
    node.oninput = () => node.validity.valid && draft.updateField({ [property]: node.valueAsNumber }, node);
    node.onblur = () => {
      node.value = String(draft.selectedField?.[property] ?? "");
    };
    return node;
  }

  /** A blank or repeated name is refused here, since renaming it in the checks could not be reversed. */
  function renameField() {
    const name = nameInput.value.trim();
    if (!shownField || name === shownField.name) return;
    const isTaken = draft.definition.fields.some((field) => field.name === name);
    if (name && !isTaken) return draft.updateField({ name });
    nameError.textContent = isTaken ? `Another field is named ${name}.` : "A field needs a name.";
    nameInput.value = shownField.name;
  }

  function toggleTable() {
    const count = tableCheckbox.checked ? DEFAULT_AXIS_COUNT : undefined;
    draft.updateField({ row_count: count, column_count: count });
  }

  /** @param {number} index */
  function createListItem(index) {
    const node = button({ className: "small" });
    node.onclick = () => {
      draft.select(index);
      onSelect();
    };
    return li(node);
  }

  function render() {
    const { fields } = draft.definition;
    while (fieldList.children.length > fields.length) fieldList.lastChild?.remove();
    while (fieldList.children.length < fields.length) fieldList.append(createListItem(fieldList.children.length));
    for (const [index, node] of [...fieldList.querySelectorAll("button")].entries()) {
      if (node.textContent !== fields[index].name) setChildren(node, bdi(fields[index].name));
      node.ariaPressed = String(index === draft.selectedIndex);
    }
    const field = draft.selectedField;
    emptyNote.hidden = fields.length > 0;
    form.hidden = !field;
    if (field === shownField) return;
    shownField = field;
    nameError.textContent = "";
    nameInput.value = field?.name ?? "";
    if (patternInput.value.trim() !== (field?.pattern ?? "")) patternInput.value = field?.pattern ?? "";
    tableCheckbox.checked = Boolean(field?.row_count);
    for (const countField of countFields) countField.hidden = !tableCheckbox.checked;
    rowCountInput.value = String(field?.row_count ?? "");
    columnCountInput.value = String(field?.column_count ?? "");
  }

  patternInput.setAttribute("list", patternList.id);
  patternInput.oninput = () => draft.updateField({ pattern: patternInput.value.trim() || undefined }, patternInput);
  nameInput.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    renameField();
    if (!nameError.textContent) onNamed();
  };
  draft.addEventListener("change", render);
  render();
  return {
    node: div({ className: "stack" }, fieldList, emptyNote, form),
    renameField,
    focusName() {
      nameInput.focus();
      nameInput.select();
    },
  };
}
