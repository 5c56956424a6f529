/** Upright crops of rotated regions of an image. */

import { encodeCanvas, getContext2d, tags } from "../dom.js";
import { getRotatedSize } from "./zoom-view.js";

/**
 * Return a canvas with the part of `preview` inside `region`, upright and at the preview's resolution.
 * @param {ImagePreview} preview
 * @param {Api.RotatedBox} region
 */
export function cropRegion({ image, width, height }, region) {
  const scale = image.naturalWidth / width;
  const canvas = tags.canvas({
    width: Math.max(1, Math.round(scale * region.width)),
    height: Math.max(1, Math.round(scale * region.height)),
  });
  const context = getContext2d(canvas);
  context.fillStyle = "#fff"; // for any part beyond the image
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.translate(canvas.width / 2, canvas.height / 2);
  context.rotate((-region.angle * Math.PI) / 180);
  context.scale(scale, scale);
  context.drawImage(image, -region.center_x, -region.center_y, width, height);
  return canvas;
}

/**
 * Resolve to a JPEG of all of `preview`, rotated counterclockwise by `angle` degrees.
 * @param {ImagePreview} preview
 * @param {number} angle
 * @param {string} fileName
 * @returns {Promise<InputFile>}
 */
export async function rotateImage(preview, angle, fileName) {
  const center = { center_x: preview.width / 2, center_y: preview.height / 2 };
  const canvas = cropRegion(preview, { ...center, ...getRotatedSize(preview, angle), angle });
  return Object.assign(await encodeCanvas(canvas, "image/jpeg"), { name: fileName });
}
