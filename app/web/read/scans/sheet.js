/** The spreadsheet of a workspace: the rows of all its pages, addressed as one grid. */

import { formatPageKey } from "./workspace.js";

/** @import { ScanFile, ScanPage, Workspace } from "./workspace.js" */

/**
 * @typedef {object} Section The rows of one page, or the one row of a file that has not been read.
 * @property {string} key
 * @property {string} title
 * @property {ScanFile} file
 * @property {ScanPage} [page]
 * @property {string} [note] Why the file has no pages.
 * @property {number} firstRow
 * @property {number} rowCount
 */

/** @typedef {Api.SheetPosition & { key: string }} Cursor A cell of the section `key`. */
/** @typedef {Api.SheetPosition & { order: number }} Flag */

/** @type {Pick<ScanPage, "header" | "valueColumns">} For a sheet that has no page yet. */
const EMPTY_COLUMNS = { header: ["file", "page", "note"], valueColumns: [2, 2] };
/** @type {Api.SheetCell} */
const EMPTY_CELL = { text: "" };
/** Combines the parts of a flag's order into one number. It exceeds the count of rows, columns and checks. */
const ORDER_RADIX = 2 ** 15;
/** @type {WeakMap<ScanPage, ReturnType<typeof summarizePage>>} */
const pageSummaries = new WeakMap();

/** A snapshot, which is built again after each change. That takes time per page and per row, not per cell. */
export class Sheet {
  /** @type {Section[]} */
  sections = [];
  /** @type {Section[]} By row index. */
  rowSections = [];
  numberCount = 0;
  flagCount = 0;
  cropCount = 0;

  /** @param {Workspace} workspace */
  constructor(workspace) {
    for (const file of workspace.files.values()) {
      if (!file.pageCount && !file.isRemoved) {
        const note = workspace.fileErrors.get(file.key)?.message ?? "not read yet";
        this.#addSection({ key: formatPageKey(file.key, 0), title: file.path, file, note });
      }
      for (let pageNumber = 1; pageNumber <= (file.pageCount ?? 0); pageNumber++) {
        const page = workspace.pages.get(formatPageKey(file.key, pageNumber));
        const title = file.pageCount === 1 ? file.path : `${file.path}, page ${pageNumber}`;
        if (page && !page.isRemoved) this.#addSection({ key: page.key, title, file, page });
      }
    }
    this.pages = this.sections.flatMap((section) => section.page ?? []);
    const widestPage = this.pages.reduce((a, b) => (b.header.length > a.header.length ? b : a), EMPTY_COLUMNS);
    this.header = widestPage.header;
    this.firstValueColumn = widestPage.valueColumns[0];
    this.valueColumnEnd = widestPage.valueColumns[1];
    /** The length of the longest text in each column. */
    this.textLengths = this.header.map((title) => title.length);
    for (const page of this.pages) {
      const summary = getPageSummary(page);
      this.numberCount += summary.numberCount;
      this.flagCount += summary.flags.length;
      this.cropCount += summary.cropCount;
      for (let column = 0; column < page.valueColumns[1]; column++) {
        this.textLengths[column] = Math.max(this.textLengths[column], summary.textLengths[column]);
      }
    }
  }

  /** @param {string | undefined} key */
  findSection(key) {
    return this.sections.find((section) => section.key === key);
  }

  /** @param {number} column */
  isValueColumn(column) {
    return column >= this.firstValueColumn && column < this.valueColumnEnd;
  }

  /**
   * Return a cell of `section`. A page with fewer columns than the sheet is padded after its values.
   * @param {Section} section
   * @param {Api.SheetPosition} position
   * @returns {Api.SheetCell}
   */
  getCell({ file, page, note = "" }, { row, column }) {
    if (!page) return { 0: { text: file.path }, [this.header.length - 1]: { text: note } }[column] ?? EMPTY_CELL;
    if (column >= this.valueColumnEnd) return page.rows[row][column - this.header.length + page.header.length];
    return column < page.valueColumns[1] ? page.rows[row][column] : EMPTY_CELL;
  }

  /**
   * Return the cursor for a row index of the whole sheet. Both indices are clamped to the sheet.
   * @param {number} sheetRow
   * @param {number} column
   * @returns {Cursor}
   */
  createCursor(sheetRow, column) {
    const clampedRow = Math.min(Math.max(sheetRow, 0), this.rowSections.length - 1);
    const section = this.rowSections[clampedRow];
    const clampedColumn = Math.min(Math.max(column, 0), this.header.length - 1);
    return { key: section.key, row: clampedRow - section.firstRow, column: clampedColumn };
  }

  /**
   * Return the rank of the cell at `cursor` among the flagged cells of its page, or -1 if it is not flagged.
   * @param {Cursor} cursor
   */
  getFlagOrder({ key, row, column }) {
    const flags = listFlags(this.findSection(key));
    return flags.find((flag) => flag.row === row && flag.column === column)?.order ?? -1;
  }

  /**
   * Return the flagged cell that follows or precedes the one with `order` in the section `key`. The search wraps.
   * @param {string | undefined} key Undefined starts at the top.
   * @param {number} order
   * @param {1 | -1} direction
   * @returns {Cursor | undefined}
   */
  findFlag(key, order, direction) {
    const startIndex = Math.max(
      0,
      this.sections.findIndex((section) => section.key === key),
    );
    const count = this.sections.length;
    for (let step = 0; step <= count && count > 0; step++) {
      const section = this.sections[(startIndex + count + direction * step) % count];
      const flags = listFlags(section).filter((flag) => step > 0 || direction * (flag.order - order) > 0);
      const flag = flags.at(direction > 0 ? 0 : -1);
      if (flag) return { key: section.key, row: flag.row, column: flag.column };
    }
  }

  /** @param {Omit<Section, "firstRow" | "rowCount">} fields */
  #addSection(fields) {
    const section = { ...fields, firstRow: this.rowSections.length, rowCount: fields.page?.rows.length ?? 1 };
    this.sections.push(section);
    for (let row = 0; row < section.rowCount; row++) this.rowSections.push(section);
  }
}

/**
 * Return the flagged cells of `section`, in the order in which they are visited.
 * @param {Section | undefined} section
 */
export const listFlags = (section) => (section?.page ? getPageSummary(section.page).flags : []);

/** @param {ScanPage} page */
function getPageSummary(page) {
  const summary = pageSummaries.get(page) ?? summarizePage(page);
  pageSummaries.set(page, summary);
  return summary;
}

/**
 * Cells with a `?` are visited first, since correcting one often makes its checks pass. The other cells of a failed
 * check follow, one check at a time.
 * @param {ScanPage} page
 */
function summarizePage({ header, rows, checks, valueColumns }) {
  /** @type {Map<Api.SheetCell, number>} */
  const checkNumbers = new Map();
  for (const [index, check] of [...checks.entries()].reverse()) {
    for (const { row, column } of check.passed ? [] : check.cells) checkNumbers.set(rows[row][column], index + 1);
  }
  /** @type {Flag[]} */
  const flags = [];
  const textLengths = header.map(() => 0);
  let numberCount = 0;
  let cropCount = 0;
  for (const [row, cells] of rows.entries()) {
    for (const [column, cell] of cells.slice(0, valueColumns[1]).entries()) {
      textLengths[column] = Math.max(textLengths[column], cell.text.length);
      if (cell.source && cell.text) numberCount += 1;
      if (cell.crop) cropCount += 1;
      if (!cell.is_flagged) continue;
      const checkNumber = cell.text.includes("?") ? 0 : (checkNumbers.get(cell) ?? 0);
      flags.push({ row, column, order: (checkNumber * ORDER_RADIX + row) * ORDER_RADIX + column });
    }
  }
  return { flags: flags.sort((a, b) => a.order - b.order), textLengths, numberCount, cropCount };
}

/**
 * Return the CSS class for the state of `cell`, or an empty string.
 * @param {Api.SheetCell} cell
 */
export function getCellClass(cell) {
  if (cell.is_flagged) return cell.text.includes("?") ? "uncertain" : "failed";
  return cell.is_checked ? "checked" : "";
}
