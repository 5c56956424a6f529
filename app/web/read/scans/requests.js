/** The requests that read a file, and that lay out, edit and export its pages. The server has all of those rules. */

import { postFile, sendRequest } from "../../api.js";

/**
 * @typedef {object} Layout How every file is read.
 * @property {{ name: string, definition: Api.TemplateDefinition }} [template] The definition is a copy, so that
 *   corrections can be exported with no key, and after the template has changed.
 * @property {string} [totals]
 */

/**
 * @typedef {object} PageSheet One page's part of the spreadsheet.
 * @property {Api.ReviewedFile} state What the server needs to edit or export the page.
 * @property {string} layoutVersion See `getLayoutVersion`.
 * @property {string[]} header
 * @property {[number, number]} valueColumns
 * @property {Api.SheetCell[][]} rows
 * @property {Api.SheetCheck[]} checks
 */

export const READ_PATH = "/v1/digits/read";
const REVIEW_PATH = "/v1/digits/review";
const READ_TIMEOUT_SECONDS = 900;
const EXPORT_TIMEOUT_SECONDS = 180;

/**
 * Return a text that differs between layouts whose checks differ.
 * @param {Layout} layout
 */
export const getLayoutVersion = ({ template, totals }) => JSON.stringify([template?.definition.checks, totals]);

/**
 * Return the query with which a file is read.
 * @param {Layout} layout
 * @param {Query} options The file's own `pattern` and `model`.
 */
export const buildReadQuery = ({ template, totals }, options) => ({ ...options, template: template?.name, totals });

/**
 * Run OCR on `blob`, and resolve to each page's size and angle, its image, and a reading of that page alone.
 * @param {Blob} blob
 * @param {Query} query
 * @param {AbortSignal} signal
 */
export async function readPages(blob, query, signal) {
  /** @type {Api.Reading} */
  const reading = await postFile(READ_PATH, blob, {
    query: { ...query, preview: true, top_k: 1 },
    signal,
    timeoutSeconds: READ_TIMEOUT_SECONDS,
  });
  return reading.pages.map(({ preview = "", ...pageInfo }) => {
    /** @param {{ page: number }} item */
    const isOnPage = (item) => item.page === pageInfo.page;
    const pageReading = {
      ...reading,
      text: "",
      digits: [],
      totals: undefined,
      pages: [pageInfo],
      lines: reading.lines.filter(isOnPage),
      tables: reading.tables.filter(isOnPage),
      forms: reading.forms?.filter(isOnPage),
    };
    return { pageInfo, image: decodeJpegDataUrl(preview), reading: pageReading };
  });
}

/** @param {string} dataUrl The Content Security Policy does not let `fetch` decode it. */
function decodeJpegDataUrl(dataUrl) {
  const bytes = Uint8Array.from(atob(dataUrl.slice(dataUrl.indexOf(",") + 1)), (character) => character.charCodeAt(0));
  return new Blob([bytes], { type: "image/jpeg" });
}

/**
 * Resolve to the spreadsheet of one page, after its `edit` if it has one, and to the position of the edited cell.
 * @param {Api.ReviewedFile} state
 * @param {Layout} layout
 * @param {AbortSignal} [signal]
 * @returns {Promise<{ sheet: PageSheet, editedCell: Api.SheetPosition | null }>}
 */
export async function reviewPage(state, layout, signal) {
  const json = { files: [state], definition: layout.template?.definition };
  /** @type {Api.ReviewResult} */
  const result = await sendRequest(REVIEW_PATH, { method: "POST", query: { totals: layout.totals }, json, signal });
  const sheet = {
    state: result.files[0],
    layoutVersion: getLayoutVersion(layout),
    header: result.header,
    valueColumns: result.value_columns,
    rows: result.rows.map((row) => row.cells),
    checks: result.checks,
  };
  return { sheet, editedCell: result.edited_cells[0] };
}

/**
 * Resolve to the spreadsheet of `files`.
 * @param {Api.ReviewedFile[]} files
 * @param {Layout} layout
 * @param {"csv" | "xlsx"} format
 */
export async function exportSpreadsheet(files, { template, totals }, format) {
  const body = new Blob([JSON.stringify({ files, definition: template?.definition })], { type: "application/json" });
  /** @type {Api.BinaryResponse} */
  const response = await postFile(REVIEW_PATH, body, {
    query: { totals, format },
    timeoutSeconds: EXPORT_TIMEOUT_SECONDS,
  });
  return response.blob;
}
