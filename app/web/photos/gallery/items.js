/** The gallery's items, and their grouping by label. */

import { NATURAL_COLLATOR } from "../../files.js";
import { NEGATIVE_CLASS_NAME } from "../examples.js";

/**
 * @typedef {object} GalleryItem
 * @property {InputFile} file
 * @property {Api.BatchResult} [result] Undefined until the current predictor has responded.
 * @property {string | null} [correction] The user's label. Null is "none of these".
 */
/** @typedef {{ key: string, title: string, isUncertain: boolean, items: GalleryItem[] }} GalleryGroup */

/**
 * Return the user's label for `item`, or else the predicted one. Null means no label.
 * @param {GalleryItem} item
 */
const getItemLabel = ({ correction, result }) =>
  correction === undefined ? (result?.prediction?.label ?? null) : correction;

/**
 * Return the confidence of the prediction for `item`. A corrected item counts as certain.
 * @param {GalleryItem} item
 */
const getConfidence = ({ correction, result }) =>
  correction === undefined ? (result?.prediction?.confidence ?? 0) : 1;

/**
 * Group the classified and the corrected `items`: the uncertain ones, those that no label fits, and then each label.
 * Within a group, the least confident item is first.
 * @param {GalleryItem[]} items
 * @param {boolean} hasTypedLabels If true, an `unfamiliar` abstention means "none of these" and is not uncertain.
 * @returns {GalleryGroup[]}
 */
export function groupItems(items, hasTypedLabels) {
  /** @param {GalleryItem} item */
  const isUncertain = ({ correction, result }) =>
    correction === undefined && !(hasTypedLabels && result?.prediction?.reason === "unfamiliar");

  const sortedItems = items
    .filter((item) => item.result?.prediction || item.correction !== undefined)
    .toSorted((a, b) => getConfidence(a) - getConfidence(b));
  const itemsByLabel = Map.groupBy(sortedItems, getItemLabel);
  const unlabelledItems = itemsByLabel.get(null) ?? [];
  const labels = [...itemsByLabel.keys()].filter((label) => label !== null).toSorted(NATURAL_COLLATOR.compare);
  const groups = [
    { key: "uncertain", title: "Not sure", isUncertain: true, items: unlabelledItems.filter(isUncertain) },
    {
      key: "none",
      title: NEGATIVE_CLASS_NAME,
      isUncertain: false,
      items: unlabelledItems.filter((item) => !isUncertain(item)),
    },
    ...labels.map((label) => ({
      key: `label:${label}`,
      title: label,
      isUncertain: false,
      items: itemsByLabel.get(label) ?? [],
    })),
  ];
  return groups.filter((group) => group.items.length > 0);
}
