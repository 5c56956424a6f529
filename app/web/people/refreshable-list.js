/** A paged list that can be brought up to date without collapsing to its first page. */

import { createPagedList } from "../async-widgets.js";
import { MAX_PAGE_SIZE } from "./request-limits.js";

/**
 * Return a list like `createPagedList`'s. Its `refresh` reloads as many items as are listed, and resolves once they
 * or an error are shown.
 * @template Cursor
 * @param {string} className
 * @param {number} pageSize
 * @param {(cursor: Cursor | undefined, limit: number, signal: AbortSignal) =>
 *   Promise<{ items: HTMLElement[], next?: Cursor | null }>} loadPage
 * @param {() => Child} getEmptyMessage
 */
export function createRefreshableList(className, pageSize, loadPage, getEmptyMessage) {
  let firstPageSize = pageSize;
  /** @type {Promise<unknown>} */
  let latestLoad = Promise.resolve();

  /**
   * @param {Cursor | undefined} cursor
   * @param {AbortSignal} signal
   */
  function startLoad(cursor, signal) {
    const load = loadPage(cursor, cursor === undefined ? firstPageSize : pageSize, signal);
    latestLoad = load;
    return load;
  }

  const pagedList = createPagedList(className, startLoad, getEmptyMessage);

  function reload() {
    firstPageSize = pageSize;
    pagedList.reload();
  }

  async function refresh() {
    firstPageSize = Math.min(MAX_PAGE_SIZE, Math.max(pageSize, pagedList.list.children.length));
    pagedList.reload();
    await Promise.allSettled([latestLoad]); // the list awaited it first, so it has been updated
  }

  return { node: pagedList.node, list: pagedList.list, reload, refresh };
}
