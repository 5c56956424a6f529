/** The cursor of the review, and the commands that move it and edit its cell. None of them touches the DOM. */

import { Sheet } from "./sheet.js";

/** @import { Cursor } from "./sheet.js" */
/** @import { Workspace } from "./workspace.js" */

/** Each asynchronous method rejects if the server refuses an edit. The cursor then stays where it was. */
export class ReviewCommands {
  /** @type {Cursor | undefined} Undefined only if the sheet has no rows. */
  cursor;
  /** @type {Api.Box | undefined} Where the user pointed on the cursor's page. Typed text becomes a number there. */
  newNumberBox;
  /** Until this is set, the cursor follows the first flagged cell as pages arrive. */
  hasUserActed = false;
  #workspace;
  #sheetRow = 0;

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.#workspace = workspace;
    this.sheet = new Sheet(workspace);
  }

  get section() {
    return this.sheet.findSection(this.cursor?.key);
  }

  get cell() {
    return this.cursor && this.section && this.sheet.getCell(this.section, this.cursor);
  }

  /** The cursor's row in the whole sheet. */
  get sheetRow() {
    return this.#sheetRow;
  }

  get isEditable() {
    const isValue = this.cursor !== undefined && this.sheet.isValueColumn(this.cursor.column);
    return Boolean(this.section?.page) && (isValue || this.newNumberBox !== undefined);
  }

  /** Rebuild the sheet after a change of the workspace, and keep the cursor in it. */
  refresh() {
    const sheet = new Sheet(this.#workspace);
    this.sheet = sheet;
    if (!sheet.pages.length) this.hasUserActed = false;
    const { cursor, section } = this;
    if (!sheet.sections.length) {
      this.cursor = undefined;
    } else if (!cursor || !this.hasUserActed) {
      const firstPageRow = sheet.sections.find(({ page }) => page)?.firstRow ?? 0;
      this.select(sheet.findFlag(undefined, -1, 1) ?? sheet.createCursor(firstPageRow, sheet.firstValueColumn));
    } else if (section) {
      const row = Math.min(cursor.row, section.rowCount - 1);
      this.#setCursor(sheet.createCursor(section.firstRow + row, cursor.column));
    } else {
      this.select(sheet.createCursor(this.#sheetRow, cursor.column));
    }
  }

  /** @param {Cursor} cursor */
  select(cursor) {
    this.newNumberBox = undefined;
    if (this.sheet.findSection(cursor.key)) this.#setCursor(cursor);
  }

  /**
   * @param {number} rowOffset
   * @param {number} columnOffset
   */
  move(rowOffset, columnOffset) {
    if (this.cursor)
      this.select(this.sheet.createCursor(this.#sheetRow + rowOffset, this.cursor.column + columnOffset));
  }

  /**
   * Return the edit that writes `text` to the current cell, or to the position that the user pointed at.
   * @param {string} text
   * @returns {Api.Edit | undefined}
   */
  createTextEdit(text) {
    const page = this.section?.page;
    if (!page || !this.cursor || !this.isEditable) return undefined;
    if (!this.newNumberBox) return { action: "set", row: this.cursor.row, column: this.cursor.column, text };
    return text.trim() ? { action: "add", page: page.page, box: this.newNumberBox, text } : undefined;
  }

  /** @param {string | undefined} text Undefined saves nothing. */
  async saveText(text) {
    if (text !== undefined) await this.#applyEdit(this.createTextEdit(text));
  }

  /**
   * Save `typedText`, and go to the next or the previous flagged cell. If there is none, go to the adjacent cell.
   * @param {string | undefined} typedText
   * @param {1 | -1} direction
   * @param {{ confirms: boolean }} options Whether an unchanged text is marked as checked.
   */
  async saveAndAdvance(typedText, direction, { confirms }) {
    const { cursor, cell, newNumberBox } = this;
    if (!cursor || !cell) return;
    const order = this.sheet.getFlagOrder(cursor);
    const isConfirmable = (cell.text || cell.is_flagged) && cell.source && !cell.is_checked && !cell.text.includes("?");
    await this.saveText(typedText ?? (confirms && isConfirmable && !newNumberBox ? cell.text : undefined));
    this.newNumberBox = undefined;
    if (newNumberBox) return; // The user sees where the new number went.
    const flag = this.sheet.findFlag(cursor.key, order, direction);
    if (flag) this.select(flag);
    else if (order < 0) this.#moveInEntryOrder(direction);
  }

  /**
   * @param {Api.CellEdit["action"]} action
   * @param {string} [text]
   */
  async editCell(action, text) {
    if (!this.cursor || !this.section?.page) return;
    const column = this.sheet.isValueColumn(this.cursor.column) ? this.cursor.column : this.sheet.firstValueColumn;
    await this.#applyEdit({ action, row: this.cursor.row, column, text });
  }

  /** @param {Api.SheetSuggestion} suggestion */
  acceptSuggestion(suggestion) {
    return this.#applyEdit({ action: "set", ...suggestion });
  }

  confirmPage() {
    const page = this.section?.page;
    return this.#applyEdit(page && { action: "confirm_page", page: page.page });
  }

  async removePage() {
    const { cursor, section } = this;
    if (!cursor || !section) return;
    this.#sheetRow = section.firstRow;
    if (section.page) await this.#workspace.removePage(section.key, cursor);
    else this.#workspace.removeFile(section.file.key);
  }

  async undo() {
    const cursor = await this.#workspace.undo();
    this.hasUserActed = true;
    if (cursor) this.select(cursor);
    this.refresh();
  }

  /** @param {1 | -1} direction A form is typed along its row, and a table down its column. */
  #moveInEntryOrder(direction) {
    const { sheet, cursor } = this;
    if (!cursor) return;
    if (!this.#workspace.layout.template) this.move(direction, 0);
    else if (sheet.isValueColumn(cursor.column + direction)) this.move(0, direction);
    else if (sheet.rowSections[this.#sheetRow + direction]) {
      const column = direction > 0 ? sheet.firstValueColumn : sheet.valueColumnEnd - 1;
      this.select(sheet.createCursor(this.#sheetRow + direction, column));
    }
  }

  /** @param {Api.Edit | undefined} edit */
  async #applyEdit(edit) {
    const { cursor } = this;
    if (!edit || !cursor) return;
    const editedCell = await this.#workspace.editPage(cursor.key, edit, cursor);
    this.newNumberBox = undefined;
    if (editedCell) this.select({ key: cursor.key, ...editedCell });
  }

  /** @param {Cursor} cursor */
  #setCursor(cursor) {
    this.cursor = cursor;
    this.#sheetRow = (this.section?.firstRow ?? 0) + cursor.row;
  }
}
