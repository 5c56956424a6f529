/** The HTTP client for the public API. */

import { describeProblem } from "./messages.js";

const KEY_STORAGE_NAME = "fivesight-key";
const DEFAULT_TIMEOUT_SECONDS = 30;
const MIN_UPLOAD_BYTES_PER_SECOND = 20_000;

/**
 * @typedef {object} RequestOptions
 * @property {string} [method]
 * @property {Query} [query]
 * @property {Blob | FormData} [body]
 * @property {number} [bodyBytes] The size of `body`, which extends the timeout. Defaults to a Blob's size.
 * @property {object} [json] Sent instead of `body`.
 * @property {string | null} [key] The API key. Defaults to the stored key.
 * @property {AbortSignal} [signal]
 * @property {number} [timeoutSeconds]
 */

/** An error that the API reported. `message` is worded for the page's users. */
export class ApiError extends Error {
  /** @param {Api.Problem} problem */
  constructor(problem) {
    super(describeProblem(problem) || problem.detail);
    this.problem = problem;
  }
}

/**
 * Return whether `error` is an `ApiError` with one of `codes`.
 * @param {unknown} error
 * @param {string[]} codes
 * @returns {error is ApiError}
 */
export const hasErrorCode = (error, ...codes) => error instanceof ApiError && codes.includes(error.problem.code);

/**
 * Return whether `error` is a 4xx response, so that repeating the request would fail again.
 * @param {unknown} error
 */
export const isClientError = (error) => error instanceof ApiError && (error.problem.status ?? 500) < 500;

/** Return the API key in this tab's session storage, or null. */
export const getStoredKey = () => sessionStorage.getItem(KEY_STORAGE_NAME);

/**
 * Store `key` in this tab's session storage. An empty string deletes the stored key.
 * @param {string} key
 */
export function setStoredKey(key) {
  if (key) sessionStorage.setItem(KEY_STORAGE_NAME, key);
  else sessionStorage.removeItem(KEY_STORAGE_NAME);
}

/**
 * Return the absolute URL of `path`, resolved against the page so that it works under a proxy's path prefix.
 * @param {string} path
 * @param {Query} [query] Null, undefined and empty values are omitted.
 */
export function buildUrl(path, query = {}) {
  const url = new URL(`.${path}`, location.href);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      const text = String(value ?? "");
      if (text) url.searchParams.append(name, text);
    }
  }
  return url.href;
}

/**
 * Return the API path of the model `modelName`.
 * @param {string} modelName
 */
export const getModelPath = (modelName) => `/v1/models/${encodeURIComponent(modelName)}`;

/**
 * Send a request, and resolve to the parsed JSON, or to an `Api.BinaryResponse` for any other content type.
 * Rejects with an `ApiError` on an error status, and with a plain `Error` on a timeout or a network failure.
 * @template [Result=unknown]
 * @param {string} path
 * @param {RequestOptions} [options]
 * @returns {Promise<Result>}
 */
export async function sendRequest(path, options = {}) {
  const { method, query, body, json, key = getStoredKey(), signal } = options;
  const { timeoutSeconds = DEFAULT_TIMEOUT_SECONDS, bodyBytes = body instanceof Blob ? body.size : 0 } = options;
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), 1000 * (timeoutSeconds + bodyBytes / MIN_UPLOAD_BYTES_PER_SECOND));
  let response, result;
  try {
    response = await fetch(buildUrl(path, query), {
      method,
      headers: { ...(key && { "X-API-Key": key }), ...(json && { "Content-Type": "application/json" }) },
      body: json ? JSON.stringify(json) : body,
      signal: signal ? AbortSignal.any([timeout.signal, signal]) : timeout.signal,
    });
    const isJson = response.status !== 204 && response.headers.get("Content-Type")?.includes("json");
    result = isJson ? await response.json() : { blob: await response.blob(), headers: response.headers };
  } catch (error) {
    if (signal?.aborted) throw error;
    const message = timeout.signal.aborted
      ? "The server took too long to answer."
      : "The server cannot be reached. Is it still running?";
    throw new Error(message, { cause: error });
  } finally {
    clearTimeout(timer);
  }
  if (response.ok) return result;
  // A proxy's error response is not a problem document, so it has no code.
  const { status } = response;
  const genericProblem = { code: "http_error", status, detail: `The server answered with the error ${status}.` };
  throw new ApiError(result.code ? result : genericProblem);
}

/**
 * POST `file` as the request body. See `sendRequest` for the result.
 * @template [Result=unknown]
 * @param {string} path
 * @param {Blob} file
 * @param {RequestOptions} [options]
 * @returns {Promise<Result>}
 */
export const postFile = (path, file, options) => sendRequest(path, { method: "POST", body: file, ...options });
