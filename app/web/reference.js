/** Starts Swagger UI at /docs. */

/** @typedef {{ pathMethod: string[] }} ContentTypeChange */

/**
 * Wrap Swagger UI's `setRequestContentType` action so that it clears the request body. Otherwise the form fields of the
 * previous content type are shown instead of the new type's example.
 * @param {(change: ContentTypeChange) => unknown} originalAction
 * @param {{ oas3Actions: { setRequestBodyValue: (body: object) => void } }} system
 * @returns {(change: ContentTypeChange) => unknown}
 */
const setRequestContentType = (originalAction, system) => (change) => {
  system.oas3Actions.setRequestBodyValue({ value: undefined, pathMethod: change.pathMethod });
  return originalAction(change);
};

SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  deepLinking: true,
  tryItOutEnabled: true,
  validatorUrl: null,
  plugins: [() => ({ statePlugins: { oas3: { wrapActions: { setRequestContentType } } } })],
});
