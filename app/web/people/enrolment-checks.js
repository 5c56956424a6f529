/** The server's enrolment checks of a face or a name, and the buttons that respond to a failed check. */

import { hasErrorCode } from "../api.js";
import { tags } from "../dom.js";
import { createRow } from "../widgets.js";

/** @import { ApiError } from "../api.js" */
/** @typedef {{ name: string, override?: string[], face?: number }} EnrolmentQuery */
/** @typedef {{ onRetry: (changes: Partial<EnrolmentQuery>) => void, onDismiss: () => void }} PromptCallbacks */

const { bdi, button } = tags;
const CHECK_CODES = ["face_mismatch", "looks_like_another", "similar_name", "poor_face", "same_photo"];

/**
 * Return whether `error` is a failed check, which the user can override.
 * @param {unknown} error
 * @returns {error is ApiError}
 */
export const isFailedCheck = (error) => hasErrorCode(error, ...CHECK_CODES);

/**
 * Return the buttons for a failed check. A retry overrides only the checks that were shown, and a changed name must
 * pass the checks that depend on the name again.
 * @param {Api.Problem} problem
 * @param {EnrolmentQuery} failedQuery
 * @param {HTMLInputElement} nameInput Holds the name for the retry.
 * @param {PromptCallbacks} callbacks
 */
export function createCheckButtons({ code, person }, failedQuery, nameInput, { onRetry, onDismiss }) {
  const previousOverrides = failedQuery.override ?? [];

  /**
   * @param {string} name
   * @param {string[]} overrides
   */
  function retryEnrolment(name, overrides) {
    const isSameName = name === failedQuery.name;
    nameInput.value = name;
    onRetry({ name, override: overrides.filter((check) => isSameName || check === "poor_face") });
  }

  /** Retry under the name of the matching person, who may have been renamed since the check. */
  const useMatchingName = () => retryEnrolment(matchingName.textContent, previousOverrides);
  const matchingName = bdi({ className: "person-name" }, person?.name);
  const overrideCheck = () => retryEnrolment(nameInput.value, [...previousOverrides, code]);
  const overrideLabel = code === "same_photo" ? "It is a mirror or a collage" : "Add it anyway";
  return createRow(
    person && button({ onclick: useMatchingName }, "Add it to ", matchingName),
    button({ onclick: overrideCheck }, person ? "It is someone else" : overrideLabel),
    button({ onclick: onDismiss }, "Leave it out"),
  );
}
