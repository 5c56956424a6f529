/** The Scans screen, which reads photos, scans and PDFs into a spreadsheet. */

import { createActionButton, createFileError } from "../../async-widgets.js";
import { createCameraButton } from "../../camera.js";
import { showConfirmDialog } from "../../dialogs.js";
import { setChildren, tags, warnBeforeUnload } from "../../dom.js";
import { setFileHandler } from "../../files.js";
import { formatCount } from "../../messages.js";
import {
  createCard,
  createDropZone,
  createErrorMessage,
  createFileButton,
  createNotice,
  createRow,
  createSpinner,
  createStack,
  IMAGE_FILE_TYPES,
} from "../../widgets.js";
import { takePendingWork } from "../navigation.js";
import { downloadSpreadsheet, downloadTrainingCrops } from "./exports.js";
import { createReadOptions } from "./read-options.js";
import { createReview } from "./review.js";
import { Workspace } from "./workspace.js";

const { b, button, div, p } = tags;
const FILE_INPUT_PROPERTIES = { accept: `${IMAGE_FILE_TYPES},.pdf` };
const TAB_CHANNEL_NAME = "fivesight-scans";

/**
 * Create the Scans screen.
 * @returns {AppScreen}
 */
export function createScansScreen() {
  const workspace = new Workspace();
  const review = createReview(workspace);
  const options = createReadOptions(workspace);
  /** Tabs share the saved work, so only the one that opened it last may change it. */
  const tabChannel = new BroadcastChannel(TAB_CHANNEL_NAME);
  /** @type {Promise<void> | undefined} Undefined while another tab has the work. */
  let loading;
  /** @type {Map<Error, HTMLElement>} */
  const errorMessages = new Map();
  let hadPages = false;

  const uploadCard = createCard(createDropZone("Choose photos, scans or PDFs", addFiles, FILE_INPUT_PROPERTIES));
  const summary = p({ role: "status" });
  const progress = div({ className: "grow" });
  const cropsButton = createActionButton("", () => saveAndDownload(() => downloadTrainingCrops(workspace)), {
    title: "The numbers that you typed or accepted, as examples for fivesight-train numbers",
  });
  const fileButtons = createRow(
    createActionButton("Download XLSX", () => saveAndDownload(() => downloadSpreadsheet(workspace, "xlsx")), {
      className: "primary",
    }),
    createActionButton("Download CSV", () => saveAndDownload(() => downloadSpreadsheet(workspace, "csv"))),
    cropsButton,
    createFileButton("Add files", addFiles, FILE_INPUT_PROPERTIES),
    createActionButton("Clear", confirmAndClear),
  );
  const toolbar = div({ className: "row scans-toolbar" }, options.layoutField, summary, progress, fileButtons);
  const errorList = div({ className: "stack file-errors" });
  const storageWarning = div();
  const optionsRow = div(
    { className: "row file-options" },
    options.fileFields,
    createFileButton("Add a folder", addFiles, { webkitdirectory: true }),
    createCameraButton("environment", addFiles),
  );
  const content = createStack(
    toolbar,
    uploadCard,
    options.changeNotice,
    storageWarning,
    errorList,
    review.node,
    optionsRow,
    options.keyHint,
    review.curlContainer,
  );
  const otherTabNotice = createNotice(
    p("Your scans are open in another tab."),
    button({ onclick: () => enterScreen() }, "Continue here"),
  );
  const node = setFileHandler(createStack(), addFiles);

  function render() {
    const hasFiles = workspace.files.size > 0;
    for (const element of [summary, fileButtons, review.node]) element.hidden = !hasFiles;
    uploadCard.hidden = hasFiles;
    content.hidden = false;
    review.refresh();
    const { pages, numberCount, flagCount, cropCount } = review.getSheet();
    const pendingCount = workspace.listUnreadFiles().length - workspace.fileErrors.size;
    setChildren(
      summary,
      b(formatCount(numberCount, "number")),
      ` on ${formatCount(pages.length, "page")}`,
      flagCount > 0 && `, ${flagCount.toLocaleString("en")} to check`,
    );
    setChildren(progress, pendingCount > 0 && createSpinner(`Reading ${formatCount(pendingCount, "file")}`));
    cropsButton.textContent = `Download ${formatCount(cropCount, "crop")}`;
    cropsButton.hidden = cropCount === 0;
    renderFileErrors();
    const hasKeyboard = matchMedia("(hover: hover)").matches;
    if (pages.length && !hadPages && hasKeyboard && !document.querySelector("dialog")) review.focusInput();
    hadPages = pages.length > 0;
  }

  /** Show each error once, so that one that the user has dismissed stays away. */
  function renderFileErrors() {
    const currentErrors = new Set(workspace.fileErrors.values());
    for (const [error, message] of errorMessages) {
      if (currentErrors.has(error)) continue;
      message.remove();
      errorMessages.delete(error);
    }
    for (const [fileKey, error] of workspace.fileErrors) {
      if (errorMessages.has(error)) continue;
      const message = createFileError(workspace.files.get(fileKey)?.path ?? "", error, () =>
        workspace.readFile(fileKey),
      );
      errorMessages.set(error, message);
      errorList.append(message);
    }
  }

  function renderStorageError() {
    const { storageError } = workspace;
    const text = `The browser could not save this work (${storageError?.name}). Download it before you close the tab.`;
    setChildren(storageWarning, storageError && createErrorMessage(text));
  }

  /** @param {InputFile[]} files */
  async function addFiles(files) {
    await (loading ?? loadWorkspace());
    workspace.addFiles(files, options.getFileOptions());
  }

  /** @param {() => Promise<void>} download */
  async function saveAndDownload(download) {
    if (!(await review.saveText())) throw new Error("The text in the current cell was not saved. Correct it first.");
    await download();
  }

  async function confirmAndClear() {
    const consequence = "The files and your corrections are deleted from this browser. The server has no copy.";
    if (!(await showConfirmDialog("Clear these pages?", consequence, "Clear", { isDestructive: true }))) return;
    review.discardText();
    await workspace.clear();
  }

  async function enterScreen() {
    await (loading ?? loadWorkspace());
    await options.loadChoices(takePendingWork("templateName"));
  }

  function loadWorkspace() {
    tabChannel.postMessage("opened");
    content.hidden = true; // until the first render
    setChildren(node, content);
    loading = workspace.load();
    return loading;
  }

  tabChannel.onmessage = () => {
    loading = undefined;
    hadPages = false;
    review.discardText();
    workspace.stop();
    setChildren(node, otherTabNotice);
  };
  workspace.addEventListener("change", render);
  workspace.addEventListener("save", renderStorageError);
  warnBeforeUnload(() => workspace.hasUnsavedChanges || review.hasUnsavedText());
  addEventListener("keychange", () => loading?.then(() => options.loadChoices()));
  return { node, enter: enterScreen };
}
