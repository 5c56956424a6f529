/** The current page, upright, with a box on each cell. A click selects a cell or points at an overlooked number. */

import { setChildren, tags } from "../../dom.js";
import { trackDrag } from "../drag.js";
import { createBoxBetween, createZoomView } from "../zoom-view.js";
import { getCellClass } from "./sheet.js";

/** @import { ScanPage } from "./workspace.js" */

const { span } = tags;
/** A page that is skewed by fewer degrees is not rotated, since that would blur it. */
const MIN_SKEW_DEGREES = 1.5;

/**
 * Return an empty view.
 * @param {object} callbacks
 * @param {(position: Api.SheetPosition) => void} callbacks.onSelect
 * @param {(box: Api.Box) => void} callbacks.onPoint The box has no size after a click, as opposed to a Shift+drag.
 */
export function createPageView({ onSelect, onPoint }) {
  const view = createZoomView("Page");
  const marker = span({ className: "box current" });
  /** @type {WeakMap<EventTarget, Api.SheetPosition>} */
  const positionsByBox = new WeakMap();
  /** @type {ScanPage | undefined} */
  let shownPage;

  /**
   * @param {HTMLElement} element
   * @param {Api.RotatedBox} region
   */
  function positionOnRegion(element, { center_x, center_y, width, height, angle }) {
    element.style.rotate = `${angle}deg`;
    return view.positionElement(element, { x: center_x - width / 2, y: center_y - height / 2, width, height });
  }

  /**
   * @param {ScanPage} page
   * @param {ImagePreview} preview
   */
  function showPage(page, preview) {
    if (page === shownPage && preview.image.isConnected) return;
    shownPage = page;
    view.showImage(preview, measureTextAngle(page));
    const boxes = page.rows.flatMap((cells, row) =>
      cells.flatMap((cell, column) => {
        if (!cell.region) return [];
        const box = span({ className: `box ${getCellClass(cell) || (cell.text ? "" : "empty")}` });
        positionsByBox.set(box, { row, column });
        return positionOnRegion(box, cell.region);
      }),
    );
    setChildren(view.overlay, boxes, marker);
  }

  /**
   * @param {Api.RotatedBox | undefined} region
   * @param {boolean} scrollsToRegion
   */
  function markRegion(region, scrollsToRegion) {
    marker.hidden = !region;
    if (region) positionOnRegion(marker, region);
    if (region && scrollsToRegion) view.revealElement(marker);
  }

  /** @param {PointerEvent} startEvent */
  function drawBox(startEvent) {
    const start = view.getImagePoint(startEvent);
    trackDrag(startEvent, {
      onMove(event) {
        marker.hidden = false;
        marker.style.rotate = "";
        view.positionElement(marker, createBoxBetween(start, view.getImagePoint(event)));
      },
      onDrop: (event) => onPoint(createBoxBetween(start, view.getImagePoint(event))),
    });
  }

  /** @param {PointerEvent} startEvent A touch scrolls the view natively, which cancels the pointer. */
  function panOrClick(startEvent) {
    const { scrollLeft, scrollTop } = view.node;
    const position = startEvent.target && positionsByBox.get(startEvent.target);
    const point = view.getImagePoint(startEvent);
    trackDrag(startEvent, {
      onMove({ clientX, clientY, pointerType }) {
        if (pointerType === "touch") return;
        view.node.scrollTo(scrollLeft + startEvent.clientX - clientX, scrollTop + startEvent.clientY - clientY);
      },
      onClick: () => (position ? onSelect(position) : onPoint(createBoxBetween(point, point))),
    });
  }

  view.overlay.onpointerdown = (event) => {
    if (event.button === 0) (event.shiftKey ? drawBox : panOrClick)(event);
  };
  view.overlay.onmousedown = (event) => event.preventDefault(); // keeps the focus in the cell's input
  return { node: view.node, zoomButtons: view.buttons, showPage, markRegion };
}

/**
 * Return the clockwise rotation of the text of `page` in degrees. A form's cells have their exact angles.
 * @param {ScanPage} page
 */
export function measureTextAngle(page) {
  const angles = page.rows.flat().flatMap((cell) => cell.region?.angle ?? []);
  const skews = angles.map((angle) => ((angle - page.angle + 540) % 360) - 180).sort((a, b) => a - b);
  const medianSkew = skews[Math.floor(skews.length / 2)] ?? 0;
  return page.angle + (Math.abs(medianSkew) < MIN_SKEW_DEGREES ? 0 : medianSkew);
}
