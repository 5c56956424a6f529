/** Element construction, focus management and thin wrappers around browser APIs. */

const JPEG_QUALITY = 0.92;
const DOWNLOAD_URL_LIFETIME_MS = 60_000;
const VISIBILITY_MARGIN = "300px";

/**
 * Create an element. Strings become text nodes, so user input is never parsed as markup.
 * @param {string} tagName
 * @param {Child[]} children If the first is a plain object, it holds the element's properties.
 */
function createElement(tagName, ...children) {
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  return setChildren(Object.assign(document.createElement(tagName), properties), children);
}

/** A constructor for each tag name, which takes optional properties and then children: `tags.p({ id: "a" }, "Hi")`. */
export const tags = /** @type {TagFactories} */ (
  new Proxy({}, { get: (_target, tagName) => createElement.bind(null, String(tagName)) })
);

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flattenChildren(child) {
  if (Array.isArray(child)) return child.flatMap(flattenChildren);
  return child ? [child] : [];
}

/**
 * Replace the children of `parent` and return it. If the focus was inside `parent`, it stays inside.
 * @template {HTMLElement} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function setChildren(parent, ...children) {
  const focusedElement = document.activeElement;
  const hadFocus = parent.contains(focusedElement);
  parent.replaceChildren(...flattenChildren(children));
  if (hadFocus) focusElement(parent.contains(focusedElement) ? focusedElement : parent);
  return parent;
}

/**
 * Focus `element` without scrolling, so that keyboard navigation continues from it. An element that is not a control
 * receives the focus without becoming a tab stop.
 * @param {Element | null} element
 */
export function focusElement(element) {
  if (!(element instanceof HTMLElement)) return;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/**
 * Remove `element`, and move the focus to a sibling or else to its parent.
 * @param {Element} element
 */
export function removeAndRefocus(element) {
  const neighbor = element.nextElementSibling ?? element.previousElementSibling ?? element.parentElement;
  if (element.isConnected) focusElement(neighbor);
  element.remove();
}

/** @type {WeakMap<Element, () => void>} */
const visibilityCallbacks = new WeakMap();
const visibilityObserver = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      visibilityObserver.unobserve(target);
      visibilityCallbacks.get(target)?.();
    }
  },
  { rootMargin: VISIBILITY_MARGIN },
);

/**
 * Call `callback` once, when `element` nears the viewport, so that long lists load lazily. Replaces a pending callback.
 * @param {Element} element
 * @param {() => void} callback
 */
export function runWhenVisible(element, callback) {
  visibilityCallbacks.set(element, callback);
  visibilityObserver.observe(element);
}

/**
 * Make the browser ask before it leaves the page, whenever `hasUnsavedWork` returns true.
 * @param {() => boolean} hasUnsavedWork
 */
export function warnBeforeUnload(hasUnsavedWork) {
  addEventListener("beforeunload", (event) => {
    if (hasUnsavedWork()) event.preventDefault();
  });
}

/**
 * Save `blob` as a download named `fileName`.
 * @param {Blob} blob
 * @param {string} fileName
 */
export function downloadBlob(blob, fileName) {
  const link = tags.a({ href: URL.createObjectURL(blob), download: fileName });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_URL_LIFETIME_MS);
}

/**
 * Resolve to the content of `blob` as a base64 data URL.
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
export const readAsDataUrl = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });

/**
 * Return the 2D context of `canvas`. It would be null only if the canvas already had another type of context.
 * @param {HTMLCanvasElement} canvas
 */
export const getContext2d = (canvas) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/**
 * Encode `canvas` as an image file.
 * @param {HTMLCanvasElement} canvas
 * @param {"image/png" | "image/jpeg"} [mediaType]
 * @returns {Promise<Blob>}
 */
export async function encodeCanvas(canvas, mediaType = "image/png") {
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, mediaType, JPEG_QUALITY));
  if (!blob) throw new Error(`The browser could not encode a picture of ${canvas.width} × ${canvas.height} pixels.`);
  return blob;
}
