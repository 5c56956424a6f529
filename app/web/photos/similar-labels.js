/** Detects a new label that differs from an existing one only in case or word separators. */

import { showChoiceDialog } from "../dialogs.js";

const WORD_SEPARATORS = /[\s_-]+/g;

/** @param {string} label */
const foldLabel = (label) => label.normalize().toLowerCase().replace(WORD_SEPARATORS, " ");

/**
 * Return `label` if it is in `existingLabels`, or else one that is similar to it, or else undefined.
 * @param {string} label
 * @param {string[]} existingLabels
 */
export function findSimilarLabel(label, existingLabels) {
  if (existingLabels.includes(label)) return label;
  return existingLabels.find((existingLabel) => foldLabel(existingLabel) === foldLabel(label));
}

/**
 * Resolve to the normalized `text`, or to a similar label in `existingLabels` if the user prefers it, or to null if
 * the user cancels.
 * @param {string} text
 * @param {string[]} existingLabels
 */
export async function resolveLabel(text, existingLabels) {
  const label = text.normalize().trim(); // the server normalizes labels in the same way
  const similarLabel = findSimilarLabel(label, existingLabels);
  if (!similarLabel || similarLabel === label) return label;
  const choices = { existing: `Use ${similarLabel}`, separate: `Make ${label} another class` };
  const choice = await showChoiceDialog(`Did you mean ${similarLabel}?`, "That class exists already.", choices);
  if (!choice) return null;
  return choice === "existing" ? similarLabel : label;
}
