/** The gallery's grid of thumbnails, with a section for each group. */

import { focusElement, setChildren, tags } from "../../dom.js";
import { getFilePath } from "../../files.js";
import { createFileThumbnail } from "../../images.js";
import { formatCount, formatScore } from "../../messages.js";
import { createNote, createRow } from "../../widgets.js";

/** @import { GalleryGroup, GalleryItem } from "./items.js" */

const { bdi, button, div, h2, li, section, span, ul } = tags;
const PAGE_SIZE = 40;

/**
 * Return an empty list, and `showGroups` to fill it.
 * @param {(item: GalleryItem) => void} onSelect Called on a click on an item's tile.
 * @param {() => Child} renderUncertainActions
 */
export function createGroupList(onSelect, renderUncertainActions) {
  const node = div({ className: "gallery-groups" });
  /** @type {WeakMap<GalleryItem, { node: HTMLElement, caption: HTMLElement }>} Cached, to keep their thumbnails. */
  const tilesByItem = new WeakMap();
  /** @type {Map<string, number>} */
  const visibleCountsByKey = new Map();

  /** @param {GalleryItem} item */
  function createTile(item) {
    const caption = span({ className: "muted" });
    const path = getFilePath(item.file);
    const tileButton = button(
      { className: "gallery-tile", title: path, onclick: () => onSelect(item) },
      createFileThumbnail(item.file),
      bdi(item.file.name),
      caption,
    );
    return { node: li(tileButton), caption };
  }

  /** @param {GalleryItem} item */
  function updateTile(item) {
    const tile = tilesByItem.get(item) ?? createTile(item);
    tilesByItem.set(item, tile);
    tile.caption.textContent = formatCaption(item);
    return tile.node;
  }

  /** @param {GalleryGroup[]} groups */
  function showGroups(groups) {
    /** @param {GalleryGroup} group */
    function renderGroup({ key, title, isUncertain, items }) {
      const visibleCount = visibleCountsByKey.get(key) ?? PAGE_SIZE;

      function showMore() {
        visibleCountsByKey.set(key, visibleCount + PAGE_SIZE);
        showGroups(groups);
      }

      const visibleItems = items.slice(0, visibleCount);
      const groupNode = section(
        { className: isUncertain ? "card uncertain" : "card", ariaLabel: title },
        createRow(h2(bdi(title)), createNote(formatCount(items.length, "photo"))),
        isUncertain && renderUncertainActions(),
        ul({ className: "grid" }, visibleItems.map(updateTile)),
        items.length > visibleCount && button({ className: "small", onclick: showMore }, "Show more"),
      );
      groupNode.style.setProperty("--tile-count", String(visibleItems.length));
      return groupNode;
    }

    // Moving a tile to its new section drops the focus.
    const focusedElement = node.contains(document.activeElement) ? document.activeElement : null;
    setChildren(node, groups.map(renderGroup));
    if (focusedElement) focusElement(focusedElement.isConnected ? focusedElement : node);
  }

  /**
   * Focus the tile of `item`, if it is shown.
   * @param {GalleryItem} item
   */
  const focusItem = (item) => focusElement(tilesByItem.get(item)?.node.firstElementChild ?? null);

  return { node, showGroups, focusItem };
}

/** @param {GalleryItem} item */
function formatCaption({ correction, result }) {
  if (correction !== undefined) return "✓ Set by you";
  const prediction = result?.prediction;
  if (prediction?.label) return formatScore(prediction.confidence);
  const candidate = prediction?.candidates.at(0);
  return candidate && prediction?.reason === "ambiguous" ? `${candidate.label}?` : "";
}
