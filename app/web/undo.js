/** A notice that offers to undo the latest change. */

import { createActionButton } from "./async-widgets.js";
import { setChildren, tags } from "./dom.js";
import { createNotice } from "./widgets.js";

const { div, p } = tags;

/** Return an empty notice, with `offerUndo` to fill it and `clearUndo` to empty it. */
export function createUndoNotice() {
  const node = div({ role: "status" });
  const clearUndo = () => setChildren(node);

  /**
   * Show `description` and an Undo button, replacing any earlier offer.
   * @param {Child} description
   * @param {() => unknown} undoChange May be asynchronous.
   */
  function offerUndo(description, undoChange) {
    async function runUndo() {
      await undoChange();
      clearUndo();
    }
    setChildren(node, createNotice(p(description), createActionButton("Undo", runUndo, { className: "small" })));
  }

  return { node, offerUndo, clearUndo };
}
