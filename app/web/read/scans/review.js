/** The review: the spreadsheet and the current page. It turns keys and clicks into commands, and shows their result. */

import { isClientError } from "../../api.js";
import { createActionButton } from "../../async-widgets.js";
import { createLimiter } from "../../concurrency.js";
import { createCurlPanel } from "../../curl.js";
import { setChildren, tags } from "../../dom.js";
import { createNote, createRow } from "../../widgets.js";
import { rotateImage } from "../crops.js";
import { openNewTemplate } from "../navigation.js";
import { createCellInput } from "./cell-input.js";
import { createCellPanel, describeCell } from "./cell-panel.js";
import { includesCell } from "./check-list.js";
import { createGrid } from "./grid.js";
import { createPageView, measureTextAngle } from "./page-view.js";
import { buildReadQuery, READ_PATH, reviewPage } from "./requests.js";
import { ReviewCommands } from "./review-commands.js";
import { listFlags } from "./sheet.js";

/** @import { Cursor, Section } from "./sheet.js" */
/** @import { Workspace } from "./workspace.js" */

const { button, div, option, select } = tags;
const DRAFT_DELAY_MS = 120;
/** The crop around a clicked point, as fractions of the page's longer edge. */
const POINT_CROP_SIZE = { width: 0.16, height: 0.05 };
/** @type {Record<string, [number, number]>} */
const OFFSETS_BY_KEY = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** @param {Workspace} workspace */
export function createReview(workspace) {
  const commands = new ReviewCommands(workspace);
  const limitCommands = createLimiter(1);
  /** Replaced when a command fails, which cancels those that were typed ahead of its result. */
  let commandQueue = new AbortController();
  let pendingCommandCount = 0;
  let draftRequest = new AbortController();
  /** @type {{ section: Section, preview: Promise<ImagePreview> } | undefined} */
  let loadedPage;
  let shownCursorId = "";

  const cellInput = createCellInput(checkDraft);
  const panel = createCellPanel(
    cellInput,
    {
      previous: () => runCommand((text) => commands.saveAndAdvance(text, -1, { confirms: false })),
      next: () => runCommand((text) => commands.saveAndAdvance(text, 1, { confirms: true })),
      split: splitCell,
      join: () => saveAndRun(() => commands.editCell("join")),
      insertRow: () => saveAndRun(() => commands.editCell("insert_row")),
      deleteRow: () => runCommand(() => commands.editCell("delete_row")),
      undo: () => runCommand(() => commands.undo()),
    },
    (suggestion) => {
      const isCurrent = suggestion.row === commands.cursor?.row && suggestion.column === commands.cursor.column;
      (isCurrent ? runCommand : saveAndRun)(() => commands.acceptSuggestion(suggestion));
    },
  );
  const grid = createGrid(selectCell);
  const pageView = createPageView({
    onSelect: (position) => commands.cursor && selectCell({ ...commands.cursor, ...position }),
    onPoint: pointAtNumber,
  });
  const pageSelect = select({ className: "grow", ariaLabel: "Page", onchange: selectPage });
  const confirmButton = button({ onclick: () => saveAndRun(() => commands.confirmPage()) }, "These are right");
  const removeButton = button({ onclick: () => runCommand(() => commands.removePage()) }, "Remove page");
  const templateButton = createActionButton("Make a template", makeTemplate);
  const pointingHint = createNote("Click an overlooked number to add it.");
  const curlContainer = div();
  const pagePane = div(
    { className: "card page-pane" },
    createRow(pageSelect, pageView.zoomButtons),
    pageView.node,
    createRow(confirmButton, removeButton, templateButton, pointingHint),
  );
  const node = div({ className: "review" }, div({ className: "card sheet-pane" }, panel.node, grid.node), pagePane);

  /**
   * Queue `command` with the text that has been typed so far, and resolve to whether it succeeded. Keys that are
   * pressed while it waits for the server go to the cell on which it ends.
   * @param {(typedText: string | undefined) => unknown} command
   */
  async function runCommand(command) {
    const typedText = cellInput.takeTypedText();
    const { signal } = commandQueue;
    draftRequest.abort();
    pendingCommandCount += 1;
    node.ariaBusy = "true";
    const error = await limitCommands(async () => {
      if (signal.aborted) return signal.reason;
      commands.hasUserActed = true;
      try {
        await command(typedText);
      } catch (error) {
        commandQueue.abort(error);
        commandQueue = new AbortController();
        if (typedText !== undefined) cellInput.restoreTypedText(typedText);
        return error;
      }
    });
    pendingCommandCount -= 1;
    if (!pendingCommandCount) node.ariaBusy = null;
    render({ replacesText: true });
    if (error) panel.showMessage(error.message, true);
    else if (cellInput.isDirty()) checkDraft();
    return !error;
  }

  /** @param {() => unknown} command It runs once the typed text is saved. */
  function saveAndRun(command) {
    return runCommand(async (typedText) => {
      await commands.saveText(typedText);
      await command();
    });
  }

  /** Show the checks as they would be with the typed text, or why that text would be refused. */
  async function checkDraft() {
    commands.hasUserActed = true;
    draftRequest.abort();
    draftRequest = new AbortController();
    const { signal } = draftRequest;
    await new Promise((resolve) => setTimeout(resolve, DRAFT_DELAY_MS));
    const page = commands.section?.page;
    const edit = commands.createTextEdit(cellInput.node.value);
    if (signal.aborted || pendingCommandCount || !page || !edit) return;
    try {
      const { sheet, editedCell } = await reviewPage({ ...page.state, edit }, workspace.layout, signal);
      signal.throwIfAborted();
      panel.showChecks(sheet, editedCell ?? undefined);
      panel.showMessage("Press Enter to save.", false);
    } catch (error) {
      if (!signal.aborted && isClientError(error)) panel.showMessage(/** @type {Error} */ (error).message, true);
    }
  }

  /** @param {Cursor} cursor */
  function selectCell(cursor) {
    cellInput.node.focus();
    saveAndRun(() => commands.select(cursor));
  }

  function selectPage() {
    const section = commands.sheet.findSection(pageSelect.value);
    if (!section) return;
    const { row, column } = listFlags(section)[0] ?? { row: 0, column: commands.sheet.firstValueColumn };
    saveAndRun(() => commands.select({ key: section.key, row, column }));
  }

  /** @param {Api.Box} box */
  function pointAtNumber(box) {
    if (workspace.layout.template) return render();
    cellInput.node.focus();
    saveAndRun(() => {
      commands.newNumberBox = box;
    });
  }

  function splitCell() {
    const { value, selectionStart, selectionEnd } = cellInput.node;
    const caretIndex = selectionStart === selectionEnd && !value.includes(" ") ? selectionStart : null;
    const text = caretIndex ? `${value.slice(0, caretIndex)} ${value.slice(caretIndex)}` : value;
    runCommand(() => commands.editCell("split", text));
  }

  /** The page's own file is the sharper reference image, but only if its first page is this one and is upright. */
  async function makeTemplate() {
    const { file, page } = commands.section ?? {};
    if (!file || !page || !loadedPage) return;
    const angle = measureTextAngle(page);
    const isFileUsable = page.page === 1 && angle === 0;
    const upload = new File([file.blob], file.path);
    openNewTemplate(isFileUsable ? upload : await rotateImage(await loadedPage.preview, angle, file.path));
  }

  /** @param {KeyboardEvent} event From the grid or from the cell's input. */
  function handleKey(event) {
    const isInGrid = event.currentTarget === grid.node;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const pageRowCount = grid.countVisibleRows();
    const offsets = { ...OFFSETS_BY_KEY, PageUp: [-pageRowCount, 0], PageDown: [pageRowCount, 0] }[event.key];
    // Left and right move the caret once the user has typed, or has put the caret in the text.
    const movesCaret = !isInGrid && offsets?.[1] && (cellInput.isDirty() || !cellInput.isAllSelected());
    if (event.isComposing) return;
    if (offsets && !movesCaret && !event.shiftKey && !hasModifier) {
      saveAndRun(() => commands.move(offsets[0], offsets[1]));
    } else if ((event.ctrlKey || event.metaKey) && event.key === "z" && !cellInput.isDirty()) {
      runCommand(() => commands.undo());
    } else if (event.key === "Escape") {
      runCommand(() => commands.move(0, 0));
    } else if (event.key === "F2" || (isInGrid && event.key === "Enter")) {
      cellInput.node.focus();
      if (event.key === "F2") cellInput.node.selectionStart = cellInput.node.value.length;
    } else if (event.key === "Enter") {
      const direction = event.shiftKey ? -1 : 1;
      // A held key must not accept cells that the user has not seen.
      const confirms = !event.shiftKey && !event.repeat;
      runCommand((text) => commands.saveAndAdvance(text, direction, { confirms }));
    } else if (isInGrid && ["Delete", "Backspace"].includes(event.key)) {
      runCommand(() => commands.saveText(""));
    } else if (isInGrid && event.key.length === 1 && !hasModifier) {
      cellInput.insertText(event.key);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {FocusEvent} event Text is saved when the focus leaves the panel, but not when it leaves the window. */
  function saveOnFocusOut({ relatedTarget }) {
    const isInPanel = relatedTarget instanceof Node && panel.node.contains(relatedTarget);
    if (cellInput.isDirty() && !isInPanel && document.hasFocus()) saveAndRun(() => {});
  }

  /** @param {{ replacesText?: boolean }} [options] Otherwise the input keeps its caret, unless the cell has changed. */
  function render({ replacesText = false } = {}) {
    const { sheet, cursor, section, cell, sheetRow, newNumberBox } = commands;
    const { template, totals } = workspace.layout;
    const page = section?.page;
    const cursorId = JSON.stringify([cursor, Boolean(page)]);
    const hasMoved = cursorId !== shownCursorId;
    shownCursorId = cursorId;

    const relatedChecks = page?.checks.filter((check) => cursor && includesCell(check, cursor)) ?? [];
    const relatedPositions = relatedChecks.flatMap((check) => check.cells);
    const relatedCells = new Set(relatedPositions.flatMap(({ row, column }) => page?.rows[row][column] ?? []));
    const hasChecks = Boolean(totals || template?.definition.checks.length);
    panel.showCell(commands, { hasTemplate: Boolean(template), hasChecks, canUndo: workspace.canUndo });
    grid.show(sheet, cursor && { sheetRow, column: cursor.column, relatedCells }, hasMoved);
    if (!pendingCommandCount && (replacesText || hasMoved)) cellInput.showText((!newNumberBox && cell?.text) || "");
    if (!cellInput.isDirty()) {
      panel.showChecks(page, cursor);
      panel.showMessage(describeCell(commands), false);
    }

    pageSelect.value = section?.key ?? "";
    removeButton.textContent = page ? "Remove page" : "Remove file";
    removeButton.hidden = !section;
    confirmButton.hidden = !page;
    templateButton.hidden = !page || Boolean(template);
    pointingHint.hidden = templateButton.hidden;
    renderPage(hasMoved);
  }

  /** @param {boolean} scrollsToCell */
  async function renderPage(scrollsToCell) {
    const { section } = commands;
    pageView.node.classList.toggle("blank", !section?.page);
    if (!section?.page) {
      loadedPage = undefined;
      panel.showCrop(undefined, undefined);
      setChildren(curlContainer);
      return;
    }
    if (loadedPage?.section.key !== section.key || loadedPage.section.file !== section.file) {
      loadedPage = { section, preview: workspace.loadPreview(section.page, section.title) };
      const query = buildReadQuery(workspace.layout, section.file.options);
      setChildren(curlContainer, createCurlPanel(READ_PATH, query, section.file.blob));
      panel.showCrop(undefined, undefined); // The previous page's crop must not be shown for this cell.
    }
    const requestedPage = loadedPage;
    const preview = await requestedPage.preview;
    const page = commands.section?.page;
    if (requestedPage !== loadedPage || !page) return;
    const { newNumberBox, cell } = commands;
    const region = newNumberBox ? getPointedRegion(newNumberBox, page) : cell?.region;
    pageView.showPage(page, preview);
    pageView.markRegion(region, scrollsToCell && !newNumberBox);
    panel.showCrop(preview, region);
  }

  /** Show the workspace after it has changed. */
  function refresh() {
    commands.refresh();
    const pageOptions = commands.sheet.sections.map((section) => {
      const flagCount = listFlags(section).length;
      return option({ value: section.key }, section.title, flagCount > 0 && ` (${flagCount} to check)`);
    });
    pageSelect.replaceChildren(...pageOptions);
    render();
  }

  cellInput.node.onkeydown = handleKey;
  grid.node.onkeydown = handleKey;
  panel.node.addEventListener("focusout", saveOnFocusOut);
  return {
    node,
    curlContainer,
    refresh,
    getSheet: () => commands.sheet,
    focusInput: () => cellInput.node.focus({ preventScroll: true }),
    hasUnsavedText: () => cellInput.isDirty() || pendingCommandCount > 0,
    /** Discard the typed text, whose cell is about to be deleted. */
    discardText: () => void cellInput.takeTypedText(),
    /** Save the typed text, and resolve to whether the server accepted it. */
    saveText: () => saveAndRun(() => {}),
  };
}

/**
 * Return the region to show for a drawn box, or for a clicked point, whose box has no size.
 * @param {Api.Box} box
 * @param {Api.ReadPage} page
 * @returns {Api.RotatedBox}
 */
function getPointedRegion({ x, y, width, height }, page) {
  const center = { center_x: x + width / 2, center_y: y + height / 2, angle: page.angle };
  if (width && height)
    return page.angle % 180 ? { ...center, width: height, height: width } : { ...center, width, height };
  const pageEdge = Math.max(page.width, page.height);
  return { ...center, width: POINT_CROP_SIZE.width * pageEdge, height: POINT_CROP_SIZE.height * pageEdge };
}
