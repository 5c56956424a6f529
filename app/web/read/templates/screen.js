/** The Templates screen, which lists the collection's templates, and opens one or a new one in the editor. */

import { postFile, sendRequest } from "../../api.js";
import { fetchCollection } from "../../api-key.js";
import { createActionButton, createAsyncPanel } from "../../async-widgets.js";
import { confirmDeletion, showConfirmDialog } from "../../dialogs.js";
import { setChildren, tags, warnBeforeUnload } from "../../dom.js";
import { setFileHandler } from "../../files.js";
import { createThumbnail, decodeImage, loadPreview } from "../../images.js";
import { formatCount } from "../../messages.js";
import { createCard, createDropZone, createNote, createRow, createStack, IMAGE_FILE_TYPES } from "../../widgets.js";
import { openScansWithTemplate, takePendingWork } from "../navigation.js";
import { getTemplatePath } from "./draft.js";
import { createTemplateEditor } from "./editor.js";

/** @import { TemplateSource } from "./editor.js" */

const { bdi, button, div, h2, li, ul } = tags;
const PROPOSAL_TIMEOUT_SECONDS = 120;

/**
 * Create the Templates screen.
 * @returns {AppScreen}
 */
export function createTemplatesScreen() {
  const listPanel = createAsyncPanel({ className: "card" });
  const openingPanel = createAsyncPanel();
  const fileInputProperties = { accept: `${IMAGE_FILE_TYPES},.pdf`, multiple: false };
  const overview = createStack(
    createCard(
      createDropZone("Choose one copy of a form", ([file]) => openNewTemplate(file), fileInputProperties),
      createNote("It may be blank or filled in. A template turns each copy into one row, checked by the form's sums."),
      openingPanel.node,
    ),
    listPanel.node,
  );
  const node = setFileHandler(createStack(overview), ([file]) => file && openNewTemplate(file));
  /** @type {ReturnType<typeof createTemplateEditor> | undefined} */
  let editor;

  /** Resolve to whether the editor was closed. If it has changes, the user is asked. */
  async function closeEditor() {
    const consequence = "The changes to this template have not been saved.";
    const askUser = () => showConfirmDialog("Discard the changes?", consequence, "Discard", { isDestructive: true });
    if (editor?.hasChanges() && !(await askUser())) return false;
    showOverview();
    return true;
  }

  function showOverview() {
    editor = undefined;
    setChildren(node, overview);
    listTemplates();
  }

  /** @param {TemplateSource} source */
  function showEditor(source) {
    editor = createTemplateEditor(source, {
      onCancel: closeEditor,
      onReplaceImage: openNewTemplate,
      onSave(templateName) {
        showOverview();
        if (source.file) openScansWithTemplate(templateName);
      },
    });
    setChildren(node, editor.node);
  }

  /** @param {InputFile} file */
  async function openNewTemplate(file) {
    if (editor && !(await closeEditor())) return;
    openingPanel.run("Looking for fields", async (signal) => {
      /** @type {Promise<Api.Proposal>} */
      const request = postFile("/v1/digits/fields", file, { signal, timeoutSeconds: PROPOSAL_TIMEOUT_SECONDS });
      const [preview, proposal] = await Promise.all([loadPreview(file, signal), request]);
      signal.throwIfAborted();
      const { width, height, fields } = proposal;
      showEditor({ file, preview: { ...preview, width, height }, proposals: fields });
    });
  }

  /** @param {Api.Template} template */
  async function openStoredTemplate(template) {
    /** @type {Api.BinaryResponse} */
    const { blob } = await sendRequest(`${getTemplatePath(template.name)}/reference`);
    const image = await decodeImage(blob, template.name);
    showEditor({ template, preview: { image, width: template.width, height: template.height }, proposals: [] });
  }

  /** @param {Api.Template} template */
  async function deleteTemplate({ name }) {
    if (!(await confirmDeletion(`Delete ${name}?`, "The template and its reference image are deleted."))) return;
    await sendRequest(getTemplatePath(name), { method: "DELETE" });
    listTemplates();
  }

  /** @param {Api.Template} template */
  function renderTemplate(template) {
    const { name, definition } = template;
    const counts = `${formatCount(definition.fields.length, "field")}, ${formatCount(definition.checks.length, "check")}`;
    const buttons = createRow(
      button({ onclick: () => openScansWithTemplate(name) }, "Read copies"),
      createActionButton("Edit", () => openStoredTemplate(template)),
      createActionButton("Delete", () => deleteTemplate(template), { className: "danger" }),
    );
    const details = div({ className: "stack tight" }, h2(bdi(name)), createNote(counts), buttons);
    return li({ className: "media-row" }, createThumbnail(`${getTemplatePath(name)}/reference`, ""), details);
  }

  function listTemplates() {
    listPanel.run("Loading", async (signal) => {
      await fetchCollection({ signal, requiresManagement: true });
      /** @type {Api.TemplateList} */
      const { templates } = await sendRequest("/v1/templates", { signal });
      if (!templates.length) return createNote("There are no templates yet.");
      return ul({ className: "rows" }, templates.map(renderTemplate));
    });
  }

  function enterScreen() {
    const referenceFile = takePendingWork("referenceFile");
    if (referenceFile) openNewTemplate(referenceFile);
    if (!editor) listTemplates();
  }

  // The editor stays open, since saving is often what first needs the key.
  addEventListener("keychange", () => editor || listTemplates());
  warnBeforeUnload(() => Boolean(editor?.hasChanges()));
  return { node, enter: enterScreen };
}
