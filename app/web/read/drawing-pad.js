/** A drawing canvas for mouse, pen and touch input. */

import { getContext2d, tags } from "../dom.js";

/** @typedef {{ lastEvent: PointerEvent, hasStarted: boolean, startSegmentCount: number }} Stroke */

const CANVAS_SIZE = { width: 720, height: 400 };
const STROKE_STYLE = { lineWidth: 14, lineCap: "round", lineJoin: "round", strokeStyle: "#5677f0" };
const TOUCH_SLOP_PIXELS = 10;
const BOLD_LINE_WIDTH = 36;
/** Added to the end of each segment, because a canvas does not draw a line of zero length. */
const SEGMENT_EPSILON = 0.01;

/**
 * Return an empty canvas and the functions that read and modify its drawing.
 * @param {object} callbacks
 * @param {() => void} callbacks.onChange Called after every change.
 * @param {() => void} callbacks.onStroke Called after each segment that the user draws.
 */
export function createDrawingPad({ onChange, onStroke }) {
  const canvas = tags.canvas({
    className: "drawing-pad",
    ...CANVAS_SIZE,
    role: "img",
    ariaLabel: "Drawing pad. By keyboard, use Example.",
  });
  const context = Object.assign(getContext2d(canvas), STROKE_STYLE);
  /** @type {Map<number, Stroke>} A touch draws nothing until it moves or ends, because it may be a resting thumb. */
  const strokesByPointerId = new Map();
  /** @type {Path2D[]} */
  let segments = [];

  /** @param {PointerEvent} event */
  function getCanvasPoint({ clientX, clientY }) {
    const bounds = canvas.getBoundingClientRect();
    return {
      x: ((clientX - bounds.left) * canvas.width) / bounds.width,
      y: ((clientY - bounds.top) * canvas.height) / bounds.height,
    };
  }

  /**
   * @param {Stroke} stroke
   * @param {PointerEvent} event
   */
  function extendStroke(stroke, event) {
    const start = getCanvasPoint(stroke.lastEvent);
    const end = getCanvasPoint(event);
    const path = new Path2D();
    path.moveTo(start.x, start.y);
    path.lineTo(end.x + SEGMENT_EPSILON, end.y + SEGMENT_EPSILON);
    stroke.lastEvent = event;
    stroke.hasStarted = true;
    drawPath(path);
    onStroke();
  }

  /** @param {Path2D} path In canvas pixels. */
  function drawPath(path) {
    context.stroke(path);
    segments.push(path);
    onChange();
  }

  const saveDrawing = () => [...segments];

  /** @param {Path2D[]} savedSegments A result of `saveDrawing`. */
  function restoreDrawing(savedSegments) {
    segments = [...savedSegments];
    context.clearRect(0, 0, canvas.width, canvas.height);
    for (const segment of segments) context.stroke(segment);
    onChange();
  }

  /** Return a canvas with the same drawing in thicker strokes. */
  function renderBoldCopy() {
    const copy = tags.canvas(CANVAS_SIZE);
    const copyContext = Object.assign(getContext2d(copy), STROKE_STYLE, { lineWidth: BOLD_LINE_WIDTH });
    for (const segment of segments) copyContext.stroke(segment);
    return copy;
  }

  canvas.onpointerdown = (event) => {
    const stroke = { lastEvent: event, hasStarted: false, startSegmentCount: segments.length };
    canvas.setPointerCapture(event.pointerId);
    strokesByPointerId.set(event.pointerId, stroke);
    if (event.pointerType !== "touch") extendStroke(stroke, event);
  };
  canvas.onpointermove = (event) => {
    const stroke = strokesByPointerId.get(event.pointerId);
    if (!stroke) return;
    const distance = Math.hypot(event.clientX - stroke.lastEvent.clientX, event.clientY - stroke.lastEvent.clientY);
    if (stroke.hasStarted || distance > TOUCH_SLOP_PIXELS) extendStroke(stroke, event);
  };
  canvas.onpointerup = (event) => {
    const stroke = strokesByPointerId.get(event.pointerId);
    if (!stroke || stroke.hasStarted) return;
    // A stationary touch is a point however long it lasts, unless another finger has drawn meanwhile.
    if (segments.length === stroke.startSegmentCount) extendStroke(stroke, event);
  };
  canvas.onlostpointercapture = (event) => strokesByPointerId.delete(event.pointerId);
  // Otherwise the browser treats a fast stroke as a fling gesture, and consumes the next tap to stop it.
  canvas.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });

  const isEmpty = () => segments.length === 0;
  const clear = () => restoreDrawing([]);
  return { canvas, isEmpty, drawPath, clear, saveDrawing, restoreDrawing, renderBoldCopy };
}
