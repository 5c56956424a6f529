/** The spreadsheet as a grid. Only the rows and columns in view have elements, so its size does not slow it. */

import { tags } from "../../dom.js";
import { getCellClass } from "./sheet.js";

/** @import { Cursor, Sheet } from "./sheet.js" */

const { bdi, div } = tags;
const CURRENT_CELL_ID = "current-cell";
// Lengths in CSS pixels.
const ROW_HEIGHT = 32;
const CHARACTER_WIDTH = 8.6;
const CELL_PADDING = 26;
const MIN_VALUE_WIDTH = 64;
const MAX_COLUMN_WIDTH = 220;
const NOTE_WIDTH = 360;
const OVERSCAN = 200;
const MAX_FILE_WIDTH_FRACTION = 0.3;

/**
 * Return an empty grid, and `show` to fill it. The first column and the header stay in view.
 * @param {(cursor: Cursor) => void} onSelect Called when a cell is clicked.
 */
export function createGrid(onSelect) {
  const headerRow = div({ role: "row", className: "sheet-header", ariaRowIndex: "1" });
  const body = div({ role: "rowgroup", className: "sheet-body" });
  const node = div({ role: "grid", className: "sheet", tabIndex: 0, ariaLabel: "Spreadsheet" }, headerRow, body);
  node.style.setProperty("--row-height", `${ROW_HEIGHT}px`);
  /** @type {Sheet | undefined} */
  let sheet;
  /** @type {{ sheetRow: number, column: number, relatedCells: Set<Api.SheetCell> } | undefined} */
  let current;
  /** The x of each column's left edge, and then the total width. */
  let columnEdges = [0];

  /** @param {Sheet} sheet */
  function measureColumns({ textLengths, firstValueColumn }) {
    const widths = textLengths.map((length, column) => {
      const minWidth = column < firstValueColumn ? 0 : MIN_VALUE_WIDTH;
      return Math.min(Math.max(length * CHARACTER_WIDTH + CELL_PADDING, minWidth), MAX_COLUMN_WIDTH);
    });
    widths[0] = Math.min(widths[0], MAX_FILE_WIDTH_FRACTION * node.clientWidth);
    const usedWidth = widths.slice(0, -1).reduce((sum, width) => sum + Math.ceil(width), 0);
    widths[widths.length - 1] = Math.max(NOTE_WIDTH, node.clientWidth - usedWidth);
    columnEdges = [0];
    for (const [column, width] of widths.entries()) columnEdges.push(columnEdges[column] + Math.ceil(width));
  }

  function renderVisibleCells() {
    if (!sheet) return;
    const { header, rowSections } = sheet;
    const left = node.scrollLeft - OVERSCAN;
    const right = node.scrollLeft + node.clientWidth + OVERSCAN;
    /** @param {number} column */
    const isRendered = (column) =>
      column === 0 || column === current?.column || (columnEdges[column + 1] > left && columnEdges[column] < right);
    const columns = [...header.keys()].filter(isRendered);
    const firstRow = Math.max(0, Math.floor((node.scrollTop - OVERSCAN) / ROW_HEIGHT));
    const rowEnd = Math.min(rowSections.length, (node.scrollTop + node.clientHeight + OVERSCAN) / ROW_HEIGHT);
    const sheetRows = new Set(current ? [current.sheetRow] : []);
    for (let sheetRow = firstRow; sheetRow < rowEnd; sheetRow++) sheetRows.add(sheetRow);

    const headerCells = columns.map((column) => createCell("columnheader", column, header[column]));
    headerRow.replaceChildren(...headerCells);
    const sortedRows = [...sheetRows].sort((a, b) => a - b);
    body.replaceChildren(...sortedRows.map((sheetRow) => renderRow(/** @type {Sheet} */ (sheet), sheetRow, columns)));
    if (current) node.setAttribute("aria-activedescendant", CURRENT_CELL_ID);
    else node.removeAttribute("aria-activedescendant");
  }

  /**
   * @param {string} role
   * @param {number} column
   * @param {string} text
   */
  function createCell(role, column, text) {
    const cellNode = div({ role, ariaColIndex: String(column + 1) }, bdi(text));
    cellNode.style.left = `${columnEdges[column]}px`;
    cellNode.style.width = `${columnEdges[column + 1] - columnEdges[column]}px`;
    if (sheet?.isValueColumn(column)) cellNode.classList.add("value");
    else cellNode.title = text;
    return cellNode;
  }

  /**
   * @param {Sheet} sheet
   * @param {number} sheetRow
   * @param {number[]} columns
   */
  function renderRow(sheet, sheetRow, columns) {
    const section = sheet.rowSections[sheetRow];
    const row = sheetRow - section.firstRow;
    const cellNodes = columns.map((column) => {
      const cell = sheet.getCell(section, { row, column });
      const cellNode = createCell("gridcell", column, cell.text);
      const stateClass = getCellClass(cell);
      if (stateClass) cellNode.classList.add(stateClass);
      if (cell.is_flagged) cellNode.ariaInvalid = "true";
      cellNode.classList.toggle("needs-review", Boolean(cell.needs_review));
      cellNode.classList.toggle("related", Boolean(current?.relatedCells.has(cell)));
      if (sheetRow === current?.sheetRow && column === current.column) {
        Object.assign(cellNode, { id: CURRENT_CELL_ID, ariaSelected: "true" });
      }
      cellNode.onclick = () => onSelect({ key: section.key, row, column });
      return cellNode;
    });
    const rowNode = div({ role: "row", ariaRowIndex: String(sheetRow + 2) }, cellNodes);
    rowNode.classList.toggle("section-start", row === 0 && sheetRow > 0 && section.rowCount > 1);
    rowNode.style.top = `${sheetRow * ROW_HEIGHT}px`;
    return rowNode;
  }

  function layOutGrid() {
    if (!sheet) return;
    measureColumns(sheet);
    node.ariaRowCount = String(sheet.rowSections.length + 1);
    node.ariaColCount = String(sheet.header.length);
    node.style.setProperty("--sheet-width", `${columnEdges.at(-1)}px`);
    body.style.height = `${sheet.rowSections.length * ROW_HEIGHT}px`;
  }

  /** Scroll by the least distance that shows the current cell, with one row of context. */
  function revealCurrentCell() {
    if (!current) return;
    const top = current.sheetRow * ROW_HEIGHT;
    const minScrollTop = top + 3 * ROW_HEIGHT - node.clientHeight;
    node.scrollTop = Math.min(Math.max(node.scrollTop, minScrollTop), top - ROW_HEIGHT);
    const minScrollLeft = columnEdges[current.column + 1] - node.clientWidth;
    node.scrollLeft = Math.min(Math.max(node.scrollLeft, minScrollLeft), columnEdges[current.column] - columnEdges[1]);
  }

  /**
   * @param {Sheet} newSheet
   * @param {typeof current} newCurrent `relatedCells` share a check with the current cell.
   * @param {boolean} scrollsToCurrent
   */
  function show(newSheet, newCurrent, scrollsToCurrent) {
    sheet = newSheet;
    current = newCurrent;
    layOutGrid();
    if (scrollsToCurrent) revealCurrentCell();
    renderVisibleCells();
  }

  node.onscroll = renderVisibleCells;
  // Otherwise the cell's input would lose the focus, and saving its text would replace the cell before the click.
  body.onmousedown = (event) => event.preventDefault();
  new ResizeObserver(() => {
    layOutGrid();
    revealCurrentCell();
    renderVisibleCells();
  }).observe(node, { box: "border-box" });
  return { node, show, countVisibleRows: () => Math.max(1, Math.floor(node.clientHeight / ROW_HEIGHT) - 1) };
}
