/** The limits that the People screens' requests share. */

/** Request options for the library. The first request after a large upload waits for the faces to be clustered. */
export const CLUSTERING_TIMEOUT = { timeoutSeconds: 300 };
/** The API's maximum for `limit`. */
export const MAX_PAGE_SIZE = 1000;
