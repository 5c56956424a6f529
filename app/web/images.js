/** Image previews as the server decodes them, box overlays and thumbnails. */

import { postFile, sendRequest } from "./api.js";
import { createLimiter } from "./concurrency.js";
import { getContext2d, runWhenVisible, tags } from "./dom.js";

/** @typedef {{ box: Api.Box, node: HTMLElement }} Overlay An element to position over a box of an image. */

const { canvas, div, img } = tags;
const JPEG_START_MARKER = 0xffd8;
const MAX_CONCURRENT_THUMBNAILS = 4;
const THUMBNAIL_EDGE = 256;
const limitThumbnails = createLimiter(MAX_CONCURRENT_THUMBNAILS);

/**
 * Resolve to an image element with `blob` decoded. Rejects if the browser cannot decode it.
 * @param {Blob} blob
 * @param {string} alt
 */
export async function decodeImage(blob, alt) {
  const image = img({ alt, src: URL.createObjectURL(blob) });
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}

/**
 * Load `file` for display. JPEG is the only format that every browser decodes as the server does, so for any other
 * format the server renders the preview.
 * @param {InputFile} file
 * @param {AbortSignal} [signal]
 * @returns {Promise<ImagePreview>}
 */
export async function loadPreview(file, signal) {
  const header = new DataView(await file.slice(0, 2).arrayBuffer());
  const isJpeg = file.size > 2 && header.getUint16(0) === JPEG_START_MARKER;
  const image = isJpeg && (await decodeImage(file, file.name).catch(() => null));
  if (image) return { image, width: image.naturalWidth, height: image.naturalHeight };
  /** @type {Api.BinaryResponse} */
  const { blob, headers } = await postFile("/v1/images/preview", file, { signal });
  return {
    image: await decodeImage(blob, file.name),
    width: Number(headers.get("X-Image-Width")),
    height: Number(headers.get("X-Image-Height")),
  };
}

/**
 * Return the preview's image with each overlay positioned on its box, in percentages so that both scale together.
 * @param {ImagePreview} preview
 * @param {Overlay[]} [overlays]
 */
export function createAnnotatedImage({ image, width, height }, overlays = []) {
  const container = div({ className: "annotated-image" }, image);
  container.style.setProperty("--aspect-ratio", String(width / height));
  for (const { box, node } of overlays) {
    node.style.left = `${(100 * box.x) / width}%`;
    node.style.top = `${(100 * box.y) / height}%`;
    node.style.width = `${(100 * box.width) / width}%`;
    node.style.height = `${(100 * box.height) / height}%`;
    container.append(node);
  }
  return container;
}

/**
 * Return a thumbnail that loads when it becomes visible. It is fetched, because `<img src>` cannot send the API key.
 * @param {string | (() => Promise<string | null>)} source The image's API path, or a function that looks it up.
 * @param {string} alt
 */
export function createThumbnail(source, alt) {
  const node = div({ className: "thumbnail" });

  async function loadThumbnail() {
    if (!node.isConnected) return;
    const path = typeof source === "string" ? source : await source();
    if (!path) throw new Error(`The thumbnail "${alt}" has no image path.`);
    /** @type {Api.BinaryResponse} */
    const { blob } = await sendRequest(path);
    node.append(await decodeImage(blob, alt));
  }

  runWhenVisible(node, () => limitThumbnails(loadThumbnail).catch(() => node.classList.add("missing")));
  return node;
}

/**
 * Return a thumbnail of `file` that loads when it becomes visible. It keeps only a downscaled center crop in memory.
 * @param {InputFile} file
 */
export function createFileThumbnail(file) {
  const node = div({ className: "thumbnail" });

  async function loadThumbnail() {
    const { image } = await loadPreview(file);
    const scale = THUMBNAIL_EDGE / Math.min(image.naturalWidth, image.naturalHeight);
    const width = scale * image.naturalWidth;
    const height = scale * image.naturalHeight;
    const thumbnail = canvas({ width: THUMBNAIL_EDGE, height: THUMBNAIL_EDGE });
    const context = getContext2d(thumbnail);
    context.imageSmoothingQuality = "high";
    context.drawImage(image, (THUMBNAIL_EDGE - width) / 2, (THUMBNAIL_EDGE - height) / 2, width, height);
    node.append(thumbnail);
  }

  runWhenVisible(node, () => limitThumbnails(loadThumbnail).catch(() => node.classList.add("missing")));
  return node;
}
