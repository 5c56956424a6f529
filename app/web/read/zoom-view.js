/** A scrollable view of one image, which can be zoomed and rotated, with elements positioned over it. */

import { setChildren, tags } from "../dom.js";

const { button, div } = tags;
const ZOOM_STEP = 1.4;
const MIN_ZOOM = 0.25;
const MAX_ZOOM = 12;
const WHEEL_PIXELS_PER_STEP = 120;
const REVEAL_MARGIN_PIXELS = 24;

/**
 * Return an empty view, its zoom buttons, and `overlay`, an element that covers the image.
 * @param {string} label The view's accessible name.
 */
export function createZoomView(label) {
  const overlay = div({ className: "zoom-overlay" });
  const layer = div({ className: "zoom-layer" });
  const stage = div({ className: "zoom-stage" }, layer);
  const node = div({ className: "zoom-view", tabIndex: 0, role: "group", ariaLabel: label }, stage);
  let imageSize = { width: 1, height: 1 };
  let angle = 0;
  /** The stage's width in pixels of the image. */
  let rotatedWidth = 1;
  /** At 1, the image is as wide as the view. */
  let zoom = 1;

  /**
   * Show `preview`, rotated counterclockwise by `textAngle` degrees so that its text is upright.
   * @param {ImagePreview} preview
   * @param {number} [textAngle]
   */
  function showImage({ image, width, height }, textAngle = 0) {
    imageSize = { width, height };
    angle = textAngle;
    const rotatedSize = getRotatedSize(imageSize, angle);
    rotatedWidth = rotatedSize.width;
    stage.style.aspectRatio = String(rotatedSize.width / rotatedSize.height);
    layer.style.width = `${(100 * width) / rotatedSize.width}%`;
    layer.style.height = `${(100 * height) / rotatedSize.height}%`;
    layer.style.rotate = `${-angle}deg`;
    image.draggable = false;
    setChildren(layer, image, overlay);
  }

  /**
   * Return the pixel of the image that is at the pointer.
   * @param {{ clientX: number, clientY: number }} pointer
   * @returns {Point}
   */
  function getImagePoint({ clientX, clientY }) {
    const bounds = stage.getBoundingClientRect();
    const offset = new DOMPoint(clientX - bounds.left - bounds.width / 2, clientY - bounds.top - bounds.height / 2);
    const transform = new DOMMatrix().translate(imageSize.width / 2, imageSize.height / 2);
    const { x, y } = transform
      .rotate(angle)
      .scale(rotatedWidth / bounds.width)
      .transformPoint(offset);
    return { x: Math.min(Math.max(x, 0), imageSize.width), y: Math.min(Math.max(y, 0), imageSize.height) };
  }

  /**
   * Position `element`, a child of `overlay`, on `box`, and return it.
   * @template {HTMLElement} Target
   * @param {Target} element
   * @param {Api.Box} box In pixels of the image.
   */
  function positionElement(element, box) {
    element.style.left = `${(100 * box.x) / imageSize.width}%`;
    element.style.top = `${(100 * box.y) / imageSize.height}%`;
    element.style.width = `${(100 * box.width) / imageSize.width}%`;
    element.style.height = `${(100 * box.height) / imageSize.height}%`;
    return element;
  }

  /** @param {HTMLElement} element It is centered unless it is already in view. Only the view scrolls, not the page. */
  function revealElement(element) {
    const view = node.getBoundingClientRect();
    const { left, top, right, bottom } = element.getBoundingClientRect();
    if (Math.min(left - view.left, view.right - right) < REVEAL_MARGIN_PIXELS) {
      node.scrollLeft += (left + right - view.left - view.right) / 2;
    }
    if (Math.min(top - view.top, view.bottom - bottom) < REVEAL_MARGIN_PIXELS) {
      node.scrollTop += (top + bottom - view.top - view.bottom) / 2;
    }
  }

  /**
   * @param {number} newZoom
   * @param {{ clientX: number, clientY: number }} [anchor] The point that stays still. Defaults to the view's center.
   */
  function setZoom(newZoom, anchor) {
    const view = node.getBoundingClientRect();
    const { clientX, clientY } = anchor ?? { clientX: view.x + view.width / 2, clientY: view.y + view.height / 2 };
    const before = stage.getBoundingClientRect();
    zoom = Math.min(Math.max(newZoom, MIN_ZOOM), MAX_ZOOM);
    stage.style.width = `${100 * zoom}%`;
    const after = stage.getBoundingClientRect();
    const ratio = after.width / before.width;
    node.scrollBy(
      after.left + ratio * (clientX - before.left) - clientX,
      after.top + ratio * (clientY - before.top) - clientY,
    );
  }

  /** @param {number} stepCount */
  function zoomByButton(stepCount) {
    setZoom(stepCount ? zoom * ZOOM_STEP ** stepCount : 1);
    const currentElement = overlay.querySelector(".current");
    if (currentElement instanceof HTMLElement) revealElement(currentElement);
  }

  /** @param {WheelEvent} event A pinch on a touchpad also arrives as a wheel event with `ctrlKey`. */
  function zoomByWheel(event) {
    if (!event.ctrlKey) return;
    event.preventDefault();
    setZoom(zoom * ZOOM_STEP ** (-event.deltaY / WHEEL_PIXELS_PER_STEP), event);
  }

  node.addEventListener("wheel", zoomByWheel, { passive: false });
  const buttons = div(
    { className: "button-group repeatable" },
    button({ type: "button", ariaLabel: "Zoom out", onclick: () => zoomByButton(-1) }, "−"),
    button({ type: "button", onclick: () => zoomByButton(0) }, "Fit"),
    button({ type: "button", ariaLabel: "Zoom in", onclick: () => zoomByButton(1) }, "+"),
  );
  return { node, buttons, overlay, showImage, getImagePoint, positionElement, revealElement };
}

/**
 * Return the size of the rectangle around one of `size` that is rotated by `angle` degrees.
 * @param {{ width: number, height: number }} size
 * @param {number} angle
 */
export function getRotatedSize({ width, height }, angle) {
  const cosine = Math.abs(Math.cos((angle * Math.PI) / 180));
  const sine = Math.abs(Math.sin((angle * Math.PI) / 180));
  return { width: width * cosine + height * sine, height: width * sine + height * cosine };
}

/**
 * Return the box whose opposite corners are the two points, in whole pixels.
 * @param {Point} start
 * @param {Point} end
 * @returns {Api.Box}
 */
export const createBoxBetween = (start, end) => ({
  x: Math.round(Math.min(start.x, end.x)),
  y: Math.round(Math.min(start.y, end.y)),
  width: Math.round(Math.abs(end.x - start.x)),
  height: Math.round(Math.abs(end.y - start.y)),
});
