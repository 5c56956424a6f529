/** The frame that the People screens share. */

import { fetchCollection } from "../api-key.js";
import { createAsyncPanel } from "../async-widgets.js";
import { focusElement } from "../dom.js";
import { getFileHandler, setFileHandler } from "../files.js";
import { ERROR_MESSAGES } from "../messages.js";
import { createErrorMessage } from "../widgets.js";

/**
 * @typedef {object} ViewRequest
 * @property {Api.Collection} collection
 * @property {string | undefined} argument The route's argument.
 * @property {AbortSignal} signal
 */

/** @type {WeakMap<HTMLElement, { scrollTop: number, linkHash?: string }>} Where the user last was in each view. */
const viewPositions = new WeakMap();
/** @type {HTMLElement | undefined} */
let currentView;

/** @param {Event} event A scroll or a click. */
function savePosition({ target }) {
  if (!currentView?.isConnected) return;
  const link = target instanceof Element ? target.closest("a") : null;
  viewPositions.set(currentView, { scrollTop: scrollY, linkHash: link?.hash });
}

/** @param {HTMLElement} view */
function restorePosition(view) {
  currentView = view;
  const position = viewPositions.get(view);
  if (!position) return;
  scrollTo(0, position.scrollTop);
  focusElement([...view.querySelectorAll("a")].find((link) => link.hash === position.linkHash) ?? null);
}

addEventListener("scroll", savePosition);
addEventListener("click", savePosition);

/**
 * Create a screen that first reports a missing key, management permission or face pack. If `loadView` returns a view
 * that it has returned before, its scroll position and focused link are restored.
 * @param {(request: ViewRequest) => HTMLElement | Promise<HTMLElement>} loadView Called on each navigation.
 * @param {{ requiresManagement?: boolean }} [options]
 * @returns {AppScreen}
 */
export function createPeopleScreen(loadView, { requiresManagement = true } = {}) {
  const panel = createAsyncPanel();

  /** @param {string} [argument] */
  function enter(argument) {
    // The previous view's handler could enrol a dropped photo as a person who is no longer shown.
    setFileHandler(panel.node, undefined);
    panel.run("Loading", async (signal) => {
      const collection = await fetchCollection({ signal, requiresManagement });
      const view = await loadView({ collection, argument, signal });
      setFileHandler(panel.node, getFileHandler(view));
      requestAnimationFrame(() => view.isConnected && restorePosition(view));
      return [!collection.face_pack && createErrorMessage(ERROR_MESSAGES.no_face_pack), view];
    });
  }

  return { node: panel.node, enter };
}
