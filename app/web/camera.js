/** Captures photos from the device's camera. */

import { createActionButton } from "./async-widgets.js";
import { showConfirmDialog } from "./dialogs.js";
import { encodeCanvas, getContext2d, tags } from "./dom.js";

const PREFERRED_VIDEO_WIDTH = 1920;

/**
 * Open the camera, pass a playing video element to `callback`, and release the camera once `callback` settles.
 * @template Result
 * @param {"user" | "environment"} facingMode
 * @param {(video: HTMLVideoElement) => Promise<Result>} callback
 */
export async function runWithCamera(facingMode, callback) {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the camera only over HTTPS or on localhost.");
  const constraints = { video: { width: PREFERRED_VIDEO_WIDTH, facingMode } };
  const stream = await navigator.mediaDevices.getUserMedia(constraints).catch((error) => {
    throw new Error(`The camera could not be opened (${error.message}).`);
  });
  try {
    const video = tags.video({ srcObject: stream, muted: true, playsInline: true, autoplay: true });
    await video.play();
    return await callback(video);
  } finally {
    for (const track of stream.getTracks()) track.stop();
  }
}

/**
 * Encode the current frame of `video` as a JPEG.
 * @param {HTMLVideoElement} video
 * @param {number} [maxEdge] The frame is downscaled so that its longer edge is at most this many pixels.
 * @returns {Promise<InputFile>}
 */
export async function captureFrame(video, maxEdge = Infinity) {
  const scale = Math.min(1, maxEdge / Math.max(video.videoWidth, video.videoHeight));
  const canvas = tags.canvas({ width: scale * video.videoWidth, height: scale * video.videoHeight });
  getContext2d(canvas).drawImage(video, 0, 0, canvas.width, canvas.height);
  return Object.assign(await encodeCanvas(canvas, "image/jpeg"), { name: "Camera photo" });
}

/**
 * Return a button that shows the camera in a dialog.
 * @param {"user" | "environment"} facingMode
 * @param {FileHandler} onFiles Receives one JPEG, or an empty array if the user cancels.
 */
export function createCameraButton(facingMode, onFiles) {
  /** @param {HTMLVideoElement} video */
  async function takePhoto(video) {
    const isConfirmed = await showConfirmDialog("Camera", video, "Take the photo");
    return isConfirmed ? [await captureFrame(video)] : [];
  }
  return createActionButton("Use the camera", () => runWithCamera(facingMode, takePhoto).then(onFiles));
}
