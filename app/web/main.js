/** The entry point. Routes the URL fragment to a screen, and dropped or pasted files to their handler. */

import { initializeKeyButton } from "./api-key.js";
import { showConfirmDialog } from "./dialogs.js";
import { setChildren, tags } from "./dom.js";
import { getFileHandler, readTransferredFiles } from "./files.js";
import { createIdentifyScreen } from "./people/identify.js";
import { createLibraryScreen } from "./people/library.js";
import { createPeopleListScreen } from "./people/list.js";
import { createClassifyScreen } from "./photos/classify.js";
import { createTeachScreen } from "./photos/teach.js";
import { createDrawScreen } from "./read/draw.js";
import { createScansScreen } from "./read/scans/screen.js";
import { createTemplatesScreen } from "./read/templates/screen.js";

/** @typedef {{ path: string, tab: string, title: string, createScreen: () => AppScreen, screen?: AppScreen }} Route */

const { a, bdi, div, h1, li, nav, ul } = tags;
const DEFAULT_SECTION = "read";
const MAX_SHOWN_PATHS = 10;
/** @type {Record<string, Route[]>} */
const ROUTES_BY_SECTION = {
  read: [
    { path: "", tab: "Scans", title: "Read numbers into a spreadsheet", createScreen: createScansScreen },
    { path: "templates", tab: "Templates", title: "Describe a form once", createScreen: createTemplatesScreen },
    { path: "draw", tab: "Draw", title: "Write a number", createScreen: createDrawScreen },
  ],
  photos: [
    { path: "", tab: "Classify", title: "What is in this photo?", createScreen: createClassifyScreen },
    { path: "teach", tab: "Teach", title: "Teach your own classes", createScreen: createTeachScreen },
  ],
  people: [
    { path: "", tab: "Identify and enrol", title: "Who is in this photo?", createScreen: createIdentifyScreen },
    { path: "all", tab: "Everyone", title: "Everyone who is enrolled", createScreen: createPeopleListScreen },
    { path: "library", tab: "Library", title: "Sort out who is in your photos", createScreen: createLibraryScreen },
  ],
};
const mainElement = /** @type {HTMLElement} */ (document.querySelector("main"));
/** @type {AppScreen} */
let currentScreen;

/** Show the screen for the fragment `#section/path/argument`. Screens are cached, so their state survives navigation. */
function showCurrentRoute() {
  const [requestedSection, path, argument] = location.hash.slice(1).split("/");
  const section = Object.hasOwn(ROUTES_BY_SECTION, requestedSection) ? requestedSection : DEFAULT_SECTION;
  const routes = ROUTES_BY_SECTION[section];
  const currentRoute = routes.find((route) => route.path === path) ?? routes[0];
  const tabs = routes.map((route) => {
    const href = route.path ? `#${section}/${route.path}` : `#${section}`;
    return a({ href, ariaCurrent: route === currentRoute ? "page" : null }, route.tab);
  });
  for (const link of document.querySelectorAll("header a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${section}` ? "page" : null;
  }
  document.title = `${currentRoute.tab} · Fivesight`;
  currentRoute.screen ??= currentRoute.createScreen();
  currentScreen = currentRoute.screen;
  const titleBar = div({ className: "title" }, h1(currentRoute.title), nav({ ariaLabel: "Screens" }, tabs));
  setChildren(mainElement, titleBar, currentScreen.node);
  currentScreen.enter?.(argument);
}

/** Discard the screens that show data of the previous key's collection. Those that hold unsaved work stay. */
function resetCollectionScreens() {
  const teachRoutes = ROUTES_BY_SECTION.photos.filter((route) => route.path === "teach");
  for (const route of [...teachRoutes, ...ROUTES_BY_SECTION.people]) route.screen = undefined;
  showCurrentRoute();
}

/**
 * Return the innermost element on the path of `event` that has a file handler, or else the current screen if it has one.
 * @param {Event} event
 */
function findDropTarget(event) {
  const elements = event.composedPath().filter((target) => target instanceof HTMLElement);
  return [...elements, currentScreen.node].find(getFileHandler);
}

/** @param {HTMLElement} [element] Undefined only clears the highlight. */
function highlightDropTarget(element) {
  document.querySelector(".drop-target")?.classList.remove("drop-target");
  element?.classList.add("drop-target");
}

/** @param {DragEvent} event */
function handleDragOver(event) {
  event.preventDefault();
  highlightDropTarget(findDropTarget(event));
}

/**
 * List `paths`, and resolve to whether the user continues without them.
 * @param {string[]} paths
 */
function confirmUnreadablePaths(paths) {
  const items = paths.slice(0, MAX_SHOWN_PATHS).map((path) => li(bdi(path)));
  const unlistedCount = paths.length - items.length;
  const list = ul(items, unlistedCount > 0 && li(`and ${unlistedCount} more`));
  return showConfirmDialog("The browser could not read these", list, "Go on without them");
}

/** @param {DragEvent | ClipboardEvent} event */
async function handleDropOrPaste(event) {
  const dataTransfer = event instanceof DragEvent ? event.dataTransfer : event.clipboardData;
  const dropTarget = findDropTarget(event);
  highlightDropTarget();
  if (!dataTransfer?.files.length) return;
  event.preventDefault();
  const { files, unreadablePaths } = await readTransferredFiles(dataTransfer);
  if (unreadablePaths.length > 0 && !(await confirmUnreadablePaths(unreadablePaths))) return;
  for (const file of files) file.isPasted = event.type === "paste";
  if (dropTarget) getFileHandler(dropTarget)?.(files);
}

/**
 * Cancel the second click of a double click on a button. The first click can move another button under the pointer:
 * the next list item's, or a dialog's. Buttons that are meant to be clicked repeatedly are in or have `.repeatable`.
 * @param {MouseEvent} event
 */
function ignoreRepeatedClick(event) {
  const isOnButton = event.target instanceof Element && event.target.closest("button:not(.repeatable, .repeatable *)");
  if (event.detail < 2 || !isOnButton) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreRepeatedClick, { capture: true });
addEventListener("hashchange", showCurrentRoute);
addEventListener("dragover", handleDragOver);
addEventListener("dragleave", () => highlightDropTarget());
addEventListener("drop", handleDropOrPaste);
addEventListener("paste", handleDropOrPaste);
addEventListener("keychange", resetCollectionScreens);
initializeKeyButton();
showCurrentRoute();
