/** Tells a drag from a click. */

const MIN_DRAG_PIXELS = 4;

/**
 * Follow the pointer of `startEvent` until it is released. Call it from a `pointerdown` handler.
 * @param {PointerEvent} startEvent
 * @param {object} callbacks
 * @param {(event: PointerEvent) => void} [callbacks.onMove] Called only once the pointer has left its start.
 * @param {(event: PointerEvent) => void} [callbacks.onDrop] Called when it is released after moving.
 * @param {(event: PointerEvent) => void} [callbacks.onClick] Called when it is released without having moved.
 */
export function trackDrag(startEvent, { onMove, onDrop, onClick }) {
  const controller = new AbortController();
  let hasMoved = false;

  /** @param {PointerEvent} event */
  function handleEvent(event) {
    if (event.pointerId !== startEvent.pointerId) return;
    if (event.type === "pointermove") {
      hasMoved ||= Math.hypot(event.clientX - startEvent.clientX, event.clientY - startEvent.clientY) > MIN_DRAG_PIXELS;
      if (hasMoved) onMove?.(event);
      return;
    }
    controller.abort();
    if (event.type === "pointerup") (hasMoved ? onDrop : onClick)?.(event);
  }

  addEventListener("pointermove", handleEvent, { signal: controller.signal });
  addEventListener("pointerup", handleEvent, { signal: controller.signal });
  addEventListener("pointercancel", handleEvent, { signal: controller.signal });
}
