/** User-facing text for the API's codes and numbers. */

/** @type {Record<string, string>} By a prediction's `reason`. */
export const ABSTENTION_MESSAGES = {
  blank: "There is nothing in this picture to look at.",
  unfamiliar: "This is unlike anything that the model knows.",
  ambiguous: "It could be more than one of these.",
  too_small: "It is too small to make out.",
  multiple_digits: "This looks like several digits. Read it as a number.",
  empty_gallery: "Nobody is enrolled yet.",
  blurred: "The face is too blurred to tell.",
  too_dark: "The face is too dark to tell.",
  mouth_covered: "The mouth and nose seem to be covered.",
  eyes_covered: "The eyes seem to be covered.",
  unclear: "The face is not clear enough to tell.",
};

/** @type {Record<string, string>} By a problem's `code`. */
export const ERROR_MESSAGES = {
  empty_request: "This file is empty.",
  unauthorized: "This needs the server's key.",
  forbidden: "Your key does not allow this.",
  face_mismatch: "This looks like someone other than the person who has that name.",
  no_face_pack: "The face models are not installed. Ask whoever runs this server to run “fivesight pull”.",
  request_too_large: "This file is larger than the server takes.",
  image_too_large: "This picture is too large for the server. Save a smaller copy.",
  too_many_pages: "This file has more pages than the server reads at once. Split it.",
  overloaded: "The server is busy. Try again in a moment.",
  internal_error: "Something went wrong on the server. Its log has the cause.",
};

const SENTENCE_BOUNDARY = /(?<=\.) (?=[A-Z])/;
/** Matches a query parameter, a route or a command. */
const API_REFERENCE = /\?\w+=|\/v1\/|`/;
const CODE_SPAN = /`(.*?)`/g;
const MAX_DISPLAYED_PERCENT = 99.9;

/**
 * Return the message for a problem document. Sentences of `detail` that tell a programmer which parameter to use are
 * omitted, because the page has buttons for those.
 * @param {Api.Problem} problem
 */
export function describeProblem({ code, detail = "" }) {
  if (code === "model_not_installed") return detail.replace(CODE_SPAN, "“$1”"); // it names the command to run
  const sentences = detail.split(SENTENCE_BOUNDARY).filter((sentence) => !API_REFERENCE.test(sentence));
  return ERROR_MESSAGES[code] ?? sentences.join(" ");
}

/**
 * Format `score` as a percentage with one decimal. It never shows 100%.
 * @param {number} score From 0 to 1.
 */
export const formatScore = (score) => `${Math.min(MAX_DISPLAYED_PERCENT, 100 * score).toFixed(1)}%`;

/**
 * Format `accuracy` as an integer percentage, rounded down. The epsilon keeps 0.29 (28.999…) from showing as 28%.
 * @param {number} accuracy From 0 to 1.
 */
export const formatAccuracy = (accuracy) => `${Math.floor(100 * accuracy + 1e-6)}%`;

/**
 * Format `count` with its noun: "1 photo", "1,200 photos".
 * @param {number} count
 * @param {string} singular
 * @param {string} [plural]
 */
export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
