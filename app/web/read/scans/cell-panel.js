/** The panel above the grid: the current cell's crop, its input, its checks, and the buttons that edit it. */

import { setChildren, tags } from "../../dom.js";
import { cropRegion } from "../crops.js";
import { renderChecks } from "./check-list.js";

/** @import { createCellInput } from "./cell-input.js" */
/** @import { PageSheet } from "./requests.js" */
/** @import { ReviewCommands } from "./review-commands.js" */

const { bdi, button, div, label, p, span, ul } = tags;
/** In heights of the cell. */
const CONTEXT_MARGIN = 0.3;

/**
 * @param {ReturnType<typeof createCellInput>} cellInput
 * @param {Record<"previous" | "next" | "split" | "join" | "insertRow" | "deleteRow" | "undo", () => void>} actions
 * @param {(suggestion: Api.SheetSuggestion) => void} onAcceptSuggestion
 */
export function createCellPanel(cellInput, actions, onAcceptSuggestion) {
  /**
   * @param {string} text
   * @param {string} title
   * @param {() => void} onclick
   */
  const createButton = (text, title, onclick) => button({ type: "button", title, onclick }, text);
  const cropFrame = div({ className: "cell-crop" });
  const cellLabel = label({ htmlFor: cellInput.node.id });
  const message = p({ id: "cell-message", role: "status" });
  const checkList = ul({ className: "check-list", tabIndex: 0, ariaLabel: "Checks", ariaLive: "polite" });
  const previousButton = createButton("‹", "Save, and go to the previous flagged cell (Shift+Enter)", actions.previous);
  const nextButton = createButton("Next ›", "Accept this cell, and go to the next flagged one (Enter)", actions.next);
  previousButton.ariaLabel = "Previous";
  nextButton.ariaLabel = "Next";
  nextButton.className = "primary";
  previousButton.className = "repeatable";
  const rowButtons = [
    createButton("Insert row", "Insert an empty row below this one", actions.insertRow),
    createButton("Delete row", "Delete this row", actions.deleteRow),
  ];
  const editButtons = [
    createButton("Split", "Split the number at a space or at the caret", actions.split),
    createButton("Join", "Append the next number in this row", actions.join),
    ...rowButtons,
  ];
  const undoButton = createButton("Undo", "Undo the latest change (Ctrl+Z)", actions.undo);
  undoButton.className = "repeatable";
  const node = div(
    { className: "cell-panel" },
    cropFrame,
    div({ className: "cell-entry" }, cellLabel, div(cellInput.node, previousButton, nextButton), message),
    checkList,
    div({ className: "cell-actions" }, cellInput.signKeys, div({ className: "button-group" }, editButtons), undoButton),
  );
  cellInput.node.setAttribute("aria-describedby", message.id);
  // A click on a button leaves the focus and the caret in the input.
  node.onmousedown = (event) => {
    if (event.target instanceof HTMLButtonElement) event.preventDefault();
  };

  /**
   * @param {string} text
   * @param {boolean} isError
   */
  function showMessage(text, isError) {
    message.textContent = text;
    message.className = isError ? "invalid" : "muted";
    cellInput.node.ariaInvalid = isError ? "true" : null;
  }

  /**
   * @param {PageSheet | undefined} page
   * @param {Api.SheetPosition | undefined} position
   */
  function showChecks(page, position) {
    setChildren(checkList, page && position && renderChecks(page, position, onAcceptSuggestion));
  }

  /**
   * @param {ImagePreview | undefined} preview
   * @param {Api.RotatedBox | undefined} region
   */
  function showCrop(preview, region) {
    if (!preview || !region) return void setChildren(cropFrame);
    const margin = CONTEXT_MARGIN * region.height;
    const canvas = cropRegion(preview, { ...region, width: region.width + 3 * margin, height: region.height + margin });
    setChildren(cropFrame, Object.assign(canvas, { role: "img", ariaLabel: "The cell on the page" }));
  }

  /**
   * @param {ReviewCommands} commands
   * @param {{ hasTemplate: boolean, hasChecks: boolean, canUndo: boolean }} options
   */
  function showCell(commands, { hasTemplate, hasChecks, canUndo }) {
    const { sheet, cursor, section, newNumberBox, isEditable } = commands;
    const rowName = cursor && section && section.rowCount > 1 ? `, row ${cursor.row + 1}` : "";
    const cellName = newNumberBox ? "New number" : `${sheet.header[cursor?.column ?? 0]}${rowName}`;
    setChildren(cellLabel, bdi(cellName), " ", span({ className: "muted" }, bdi(section?.title)));
    cellInput.node.readOnly = !isEditable;
    checkList.hidden = !hasChecks;
    for (const rowButton of rowButtons) rowButton.hidden = hasTemplate;
    for (const editButton of editButtons) editButton.disabled = !isEditable || Boolean(newNumberBox);
    undoButton.disabled = !canUndo;
  }

  return { node, showCell, showCrop, showChecks, showMessage };
}

/**
 * Return what the user should know about the current cell.
 * @param {ReviewCommands} commands
 */
export function describeCell({ sheet, cursor, section, cell, newNumberBox, isEditable }) {
  if (!cursor || !section || !cell) return "";
  if (newNumberBox) return "Type the number that you pointed at.";
  if (!isEditable) return section.note ?? "This cell cannot be edited.";
  if (cell.text === "?") return "The reader is not sure. Type the number, or empty the cell.";
  if (cell.text.includes("?")) return "The reader is not sure of the ?. Type the number.";
  if (cell.is_flagged && !cell.source) return "The page does not match the template. Type its values, or remove it.";
  if (cell.is_flagged) return "A check fails. Correct this cell, or accept it if it is as written.";
  const status = cell.is_checked ? "Checked." : "";
  return sheet.flagCount ? status : `${status} No cell is flagged.`;
}
