/** The reference image, on which fields are drawn, moved and resized, and proposed ones are accepted. */

import { tags } from "../../dom.js";
import { trackDrag } from "../drag.js";
import { createBoxBetween, createZoomView } from "../zoom-view.js";

/** @import { Draft } from "./draft.js" */

const { button, div, span } = tags;
const HANDLE_DIRECTIONS = ["nw", "n", "ne", "e", "se", "s", "sw", "w"];
// Lengths in pixels of the reference image.
const MIN_BOX_EDGE = 8;
const KEY_STEP = 2;
const LARGE_KEY_STEP = 20;
/** The size of a field that is added by the button, as fractions of the image's longer edge. */
const DEFAULT_BOX_SIZE = { width: 0.12, height: 0.04 };
/** @type {Record<string, Point>} */
const DIRECTIONS_BY_KEY = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};

/**
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
const clamp = (value, min, max) => Math.round(Math.min(Math.max(value, min), max));

/**
 * @param {Api.Box} outer
 * @param {Api.Box} inner
 */
function containsCenter(outer, inner) {
  const x = inner.x + inner.width / 2 - outer.x;
  const y = inner.y + inner.height / 2 - outer.y;
  return x >= 0 && x <= outer.width && y >= 0 && y <= outer.height;
}

/**
 * Return the view of `draft`, which updates itself.
 * @param {Draft} draft
 * @param {ImagePreview} preview
 * @param {Api.Field[]} proposals
 * @param {() => void} onName Called when the selected field should be named.
 */
export function createFieldBoxes(draft, preview, proposals, onName) {
  const view = createZoomView("Reference image");
  view.showImage(preview);
  const drawnBox = span({ className: "field-box current", hidden: true });
  const fieldLayer = div();
  const proposalButtons = proposals.map((proposal, index) => {
    const ariaLabel = `Add proposed ${proposal.row_count ? "table" : "field"} ${index + 1}`;
    const node = button({ className: "proposed-box", ariaLabel, title: "Add this field" });
    node.onclick = () => addField(proposal);
    return view.positionElement(node, proposal.box);
  });
  view.overlay.append(...proposalButtons, fieldLayer, drawnBox);
  view.overlay.classList.add("drawable");

  /** Return the proposals that no field covers. */
  const listOpenProposals = () =>
    proposals.filter((proposal) => draft.definition.fields.every(({ box }) => !containsCenter(box, proposal.box)));

  /** @param {Omit<Api.Field, "name">} field */
  function addField(field) {
    draft.addFields([field]);
    onName();
  }

  /** Add a field below the selected one, or else in the middle of the view, and focus it so that keys move it. */
  function addDefaultField() {
    const bounds = view.node.getBoundingClientRect();
    const center = view.getImagePoint({ clientX: bounds.x + bounds.width / 2, clientY: bounds.y + bounds.height / 2 });
    const imageEdge = Math.max(preview.width, preview.height);
    const width = Math.round(Math.min(DEFAULT_BOX_SIZE.width * imageEdge, preview.width));
    const height = Math.round(Math.min(DEFAULT_BOX_SIZE.height * imageEdge, preview.height));
    const previousField = draft.selectedField?.row_count ? undefined : draft.selectedField;
    const box = previousField
      ? moveBox(previousField.box, { x: 0, y: previousField.box.height })
      : moveBox({ ...center, width, height }, { x: -width / 2, y: -height / 2 });
    draft.addFields([{ box, pattern: previousField?.pattern }]);
    focusSelectedBox();
  }

  /**
   * @param {Api.Box} box
   * @param {Point} offset
   */
  const moveBox = (box, offset) => ({
    ...box,
    x: clamp(box.x + offset.x, 0, preview.width - box.width),
    y: clamp(box.y + offset.y, 0, preview.height - box.height),
  });

  /**
   * @param {Api.Box} box
   * @param {Point} offset
   * @param {string} direction The compass directions of the edges that move.
   */
  function resizeBox({ x, y, width, height }, offset, direction) {
    const start = { x, y };
    const end = { x: x + width, y: y + height };
    if (direction.includes("w")) start.x = clamp(x + offset.x, 0, end.x - MIN_BOX_EDGE);
    if (direction.includes("n")) start.y = clamp(y + offset.y, 0, end.y - MIN_BOX_EDGE);
    if (direction.includes("e")) end.x = clamp(end.x + offset.x, x + MIN_BOX_EDGE, preview.width);
    if (direction.includes("s")) end.y = clamp(end.y + offset.y, y + MIN_BOX_EDGE, preview.height);
    return createBoxBetween(start, end);
  }

  /**
   * @param {PointerEvent} startEvent
   * @param {number} index
   */
  function dragField(startEvent, index) {
    startEvent.stopPropagation();
    if (startEvent.button !== 0) return;
    draft.select(index);
    const { box } = draft.definition.fields[index];
    const direction = startEvent.target instanceof HTMLElement ? startEvent.target.dataset.direction : undefined;
    const start = view.getImagePoint(startEvent);
    trackDrag(startEvent, {
      onMove(event) {
        const point = view.getImagePoint(event);
        const offset = { x: point.x - start.x, y: point.y - start.y };
        draft.updateField({ box: direction ? resizeBox(box, offset, direction) : moveBox(box, offset) }, startEvent);
      },
    });
  }

  /** @param {PointerEvent} startEvent A touch scrolls the view, so it draws nothing. */
  function drawField(startEvent) {
    if (startEvent.button !== 0 || startEvent.pointerType === "touch") return;
    const start = view.getImagePoint(startEvent);
    trackDrag(startEvent, {
      onMove(event) {
        drawnBox.hidden = false;
        view.positionElement(drawnBox, createBoxBetween(start, view.getImagePoint(event)));
      },
      onDrop(event) {
        drawnBox.hidden = true;
        const box = createBoxBetween(start, view.getImagePoint(event));
        if (Math.min(box.width, box.height) >= MIN_BOX_EDGE) addField({ box });
      },
    });
  }

  /** @param {KeyboardEvent} event */
  function handleKey(event) {
    const direction = DIRECTIONS_BY_KEY[event.key];
    const field = draft.selectedField;
    if (direction && field) {
      const step = event.ctrlKey || event.altKey ? LARGE_KEY_STEP : KEY_STEP;
      const offset = { x: step * direction.x, y: step * direction.y };
      const box = event.shiftKey ? resizeBox(field.box, offset, "se") : moveBox(field.box, offset);
      draft.updateField({ box }, `keys ${draft.selectedIndex}`);
      revealSelectedBox();
    } else if (["Delete", "Backspace"].includes(event.key)) {
      draft.deleteField();
      focusSelectedBox();
    } else if (event.key === "Enter") {
      onName();
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {number} index */
  function createFieldBox(index) {
    const handles = HANDLE_DIRECTIONS.map((direction) => {
      const handle = span({ className: "handle" });
      handle.dataset.direction = direction;
      return handle;
    });
    const node = button({ className: "field-box", onkeydown: handleKey }, span({ className: "badge" }), handles);
    node.onpointerdown = (event) => dragField(event, index);
    node.onfocus = () => draft.select(index);
    return node;
  }

  const getSelectedBox = () => /** @type {HTMLElement | undefined} */ (fieldLayer.children[draft.selectedIndex]);
  const focusSelectedBox = () => (getSelectedBox() ?? view.node).focus();

  function revealSelectedBox() {
    const selectedBox = getSelectedBox();
    if (selectedBox) view.revealElement(selectedBox);
  }

  /** Elements are reused by index, so that a box keeps the focus while it changes. */
  function render() {
    const { fields } = draft.definition;
    while (fieldLayer.children.length > fields.length) fieldLayer.lastChild?.remove();
    while (fieldLayer.children.length < fields.length) fieldLayer.append(createFieldBox(fieldLayer.children.length));
    for (const [index, field] of fields.entries()) {
      const node = view.positionElement(/** @type {HTMLElement} */ (fieldLayer.children[index]), field.box);
      node.ariaLabel = `Box of ${field.name}`;
      node.children[0].textContent = field.name;
      node.classList.toggle("current", index === draft.selectedIndex);
      node.style.backgroundSize = `${100 / (field.column_count || 1)}% ${100 / (field.row_count || 1)}%`;
    }
    const openProposals = listOpenProposals();
    for (const [index, node] of proposalButtons.entries()) node.hidden = !openProposals.includes(proposals[index]);
  }

  view.overlay.onpointerdown = drawField;
  draft.addEventListener("change", render);
  render();
  return {
    node: view.node,
    zoomButtons: view.buttons,
    addDefaultField,
    listOpenProposals,
    focusSelectedBox,
    revealSelectedBox,
  };
}
