/** Widgets that wait for the server. They show progress, show an error at its source, and discard stale results. */

import { hasErrorCode, isClientError } from "./api.js";
import { createKeyNotice } from "./api-key.js";
import { focusElement, setChildren, tags } from "./dom.js";
import { createErrorMessage, createNote, createRow, createSpinner } from "./widgets.js";

const { bdi, button, div, p, ul } = tags;

/** @param {unknown} error */
const isAuthError = (error) => hasErrorCode(error, "unauthorized", "forbidden");

/**
 * Return the message for `error`, with a button that opens the key dialog if it is an authorization error.
 * @param {Error} error
 * @param {() => void} [onRetry]
 */
export function renderError(error, onRetry) {
  const createMessage = isAuthError(error) ? createKeyNotice : createErrorMessage;
  return createMessage(error.message, onRetry);
}

/**
 * Return a panel that shows the result of its latest task. Starting a task, or calling `show`, aborts the previous one.
 * @param {Partial<HTMLDivElement>} [properties]
 */
export function createAsyncPanel(properties) {
  const node = div({ className: "stack", ...properties });
  let controller = new AbortController();

  /** @param {Child} [content] Replaces the panel's content at once. */
  function show(content) {
    controller.abort();
    node.ariaBusy = null;
    setChildren(node, content);
  }

  /**
   * Run `task`, then show its result, or its error with a retry button.
   * @param {string} busyText Shown with a spinner meanwhile. If empty, the current content stays until the task ends.
   * @param {(signal: AbortSignal) => Promise<Child>} task
   */
  async function run(busyText, task) {
    controller.abort();
    controller = new AbortController();
    const { signal } = controller;
    node.ariaBusy = "true";
    if (busyText) setChildren(node, createSpinner(busyText));
    const content = await task(signal).catch((error) =>
      renderError(error, () => run(busyText || "Trying again", task)),
    );
    if (signal.aborted) return;
    node.ariaBusy = null;
    setChildren(node, content);
  }

  return { node, show, run };
}

/** @type {WeakMap<Element, Element>} */
const errorMessagesByRow = new WeakMap();

/**
 * Return a button that runs `action` and ignores clicks until it settles. An error is shown below the button's row.
 * @param {Child} label
 * @param {() => Promise<unknown>} action
 * @param {Partial<HTMLButtonElement>} [properties]
 */
export function createActionButton(label, action, properties) {
  const node = button({ type: "button", ...properties }, label);
  node.onclick = async () => {
    if (node.ariaDisabled) return;
    const row = node.closest(".row") ?? node;
    errorMessagesByRow.get(row)?.remove();
    node.ariaDisabled = "true"; // `disabled` would drop the keyboard focus
    await action().catch((error) => {
      const errorMessage = renderError(error);
      errorMessagesByRow.set(row, errorMessage);
      row.after(errorMessage);
    });
    node.ariaDisabled = null;
  };
  return node;
}

/**
 * Return the error message for one file of several. It stays until it is dismissed or retried. After an authorization
 * error, a change of key retries automatically.
 * @param {string} fileName
 * @param {Error} error
 * @param {() => void} [onRetry] Not offered for other client errors, which would recur.
 */
export function createFileError(fileName, error, onRetry) {
  const node = div({ className: isAuthError(error) ? "awaiting-key" : "error" });

  function retryUpload() {
    if (!node.isConnected) return;
    removeEventListener("keychange", retryUpload);
    node.remove();
    onRetry?.();
  }

  if (isAuthError(error)) {
    addEventListener("keychange", retryUpload);
    return setChildren(node, createKeyNotice(error.message));
  }
  const buttons = createRow(
    onRetry && !isClientError(error) && button({ onclick: retryUpload }, "Try again"),
    button({ onclick: () => node.remove() }, "Dismiss"),
  );
  return setChildren(node, p({ role: "alert" }, bdi(fileName), `: ${error.message}`), buttons);
}

/**
 * Return a list with a "Show more" button. It is empty until `reload` is called.
 * @template Cursor
 * @param {string} className The class of the `<ul>`.
 * @param {(cursor: Cursor | undefined, signal: AbortSignal) => Promise<{ items: HTMLElement[], next?: Cursor | null }>}
 *   loadPage `cursor` is the previous page's `next`, or undefined for the first page. A falsy `next` ends the list.
 * @param {() => Child} [getEmptyMessage]
 */
export function createPagedList(className, loadPage, getEmptyMessage) {
  const list = ul({ className });
  const footer = createAsyncPanel();

  /** @param {Cursor} [cursor] */
  function showPage(cursor) {
    footer.run("Loading", async (signal) => {
      const { items, next } = await loadPage(cursor, signal);
      signal.throwIfAborted();
      if (cursor === undefined) setChildren(list);
      list.append(...items);
      if (cursor !== undefined) focusElement(items[0]);
      if (next) return button({ className: "small", onclick: () => showPage(next) }, "Show more");
      return !list.firstChild && getEmptyMessage && createNote(getEmptyMessage());
    });
  }

  return { node: div({ className: "stack" }, list, footer.node), list, reload: () => showPage() };
}
