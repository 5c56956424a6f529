/** Captures camera frames for as long as a button is held down. */

import { captureFrame, runWithCamera } from "../camera.js";
import { showConfirmDialog } from "../dialogs.js";
import { tags } from "../dom.js";
import { formatCount } from "../messages.js";
import { createRow, createStatusNote } from "../widgets.js";

const FRAME_INTERVAL_MS = 250;
const MAX_FRAME_EDGE = 640;
const MAX_FRAME_COUNT = 300;

/**
 * Show the camera in a dialog, and resolve to the recorded JPEGs, or to an empty array if the user cancels.
 * @param {string} title
 */
export const recordPhotos = (title) =>
  runWithCamera("environment", async (video) => {
    /** @type {Promise<InputFile>[]} */
    const frames = [];
    const status = createStatusNote("Record a few times, from different sides.");
    /** @type {number | undefined} */
    let timer;

    function recordFrame() {
      if (frames.length < MAX_FRAME_COUNT) frames.push(captureFrame(video, MAX_FRAME_EDGE));
      status.textContent = formatCount(frames.length, "photo");
    }

    function startRecording() {
      if (timer !== undefined) return;
      recordFrame();
      timer = setInterval(recordFrame, FRAME_INTERVAL_MS);
    }

    function stopRecording() {
      clearInterval(timer);
      timer = undefined;
    }

    const recordButton = tags.button(
      {
        type: "button",
        className: "record-button",
        autofocus: true,
        onpointerdown: startRecording,
        onkeydown: (event) => {
          if (event.key === " " || event.key === "Enter") startRecording();
        },
        onpointerup: stopRecording,
        onpointerleave: stopRecording,
        onkeyup: stopRecording,
        onblur: stopRecording,
        oncontextmenu: (event) => event.preventDefault(), // a long press would open the menu
      },
      "Hold to record",
    );
    const isConfirmed = await showConfirmDialog(title, [video, createRow(recordButton, status)], "Add the photos");
    stopRecording();
    return isConfirmed ? Promise.all(frames) : [];
  });
