/** The template editor: the reference image with its fields, their names and the checks. */

import { hasErrorCode, sendRequest } from "../../api.js";
import { createActionButton } from "../../async-widgets.js";
import { showConfirmDialog } from "../../dialogs.js";
import { tags } from "../../dom.js";
import { formatCount } from "../../messages.js";
import { createField, createNote, createRow, createTextInput } from "../../widgets.js";
import { rotateImage } from "../crops.js";
import { createChecksForm } from "./checks-form.js";
import { Draft, getTemplatePath } from "./draft.js";
import { createFieldBoxes } from "./field-boxes.js";
import { createFieldForm } from "./field-form.js";

/**
 * @typedef {object} TemplateSource It has either `file` or `template`.
 * @property {InputFile} [file] The reference image of a new template.
 * @property {Api.Template} [template] A stored template.
 * @property {ImagePreview} preview
 * @property {Api.Field[]} proposals
 */

const { button, div, h2, p } = tags;
const VALIDATION_DELAY_MS = 400;
const SAVE_TIMEOUT_SECONDS = 120;
const CLOCKWISE_QUARTER_TURN = -90;
/** How the server starts the message for an invalid definition. The group is the index of the field at fault. */
const ERROR_PREFIX = /^The definition is invalid(?: at fields\.(\d+)[\w.]*)?: /;

/**
 * @param {TemplateSource} source
 * @param {object} callbacks
 * @param {(templateName: string) => void} callbacks.onSave
 * @param {() => void} callbacks.onCancel
 * @param {(file: InputFile) => void} callbacks.onReplaceImage
 */
export function createTemplateEditor({ file, template, preview, proposals }, { onSave, onCancel, onReplaceImage }) {
  const draft = new Draft(template?.definition ?? { fields: [], checks: [] });
  const boxes = createFieldBoxes(draft, preview, proposals, () => fieldForm.focusName());
  const fieldForm = createFieldForm(draft, { onSelect: boxes.revealSelectedBox, onNamed: boxes.focusSelectedBox });
  const nameInput = createTextInput({ value: template?.name ?? "", readOnly: Boolean(template), maxLength: 64 });
  const acceptAllButton = button({ onclick: () => draft.addFields(boxes.listOpenProposals()) });
  const undoButton = button({ className: "repeatable", onclick: () => draft.undo() }, "Undo");
  const validationMessage = p({ className: "invalid", role: "status" });
  let validation = new AbortController();
  let validatedDefinition = draft.definition;

  const imagePane = div(
    { className: "card page-pane" },
    createRow(
      button({ onclick: boxes.addDefaultField }, "Add a field"),
      acceptAllButton,
      file && createActionButton("Rotate", rotateReference),
      undoButton,
      div({ className: "grow" }),
      boxes.zoomButtons,
    ),
    boxes.node,
    createNote(
      proposals.length > 0 && "Click a dashed box to add that field. ",
      "Drag on the image to draw one. Arrow keys move a box, and with Shift resize it.",
    ),
  );
  const formPane = div(
    { className: "card form-pane" },
    createField("Template name", nameInput),
    h2("Fields"),
    fieldForm.node,
    h2("Checks"),
    createChecksForm(draft),
    validationMessage,
    createRow(
      createActionButton("Save template", saveTemplate, { className: "primary" }),
      button({ onclick: onCancel }, "Cancel"),
    ),
  );
  const node = div({ className: "template-editor" }, imagePane, formPane);

  async function rotateReference() {
    onReplaceImage(await rotateImage(preview, CLOCKWISE_QUARTER_TURN, file?.name ?? ""));
  }

  /**
   * Return the message of `error`, with the field's name in place of its index.
   * @param {Error} error
   */
  function describeInvalidDefinition({ message }) {
    const [prefix = "", fieldIndex] = message.match(ERROR_PREFIX) ?? [];
    const reason = message.slice(prefix.length);
    if (fieldIndex) return `${draft.definition.fields[Number(fieldIndex)]?.name}: ${reason}`;
    return reason[0].toUpperCase() + reason.slice(1);
  }

  /** Have the server parse the definition, once the user pauses. Reviewing no files does that, and stores nothing. */
  async function validateDefinition() {
    if (draft.definition === validatedDefinition) return;
    validatedDefinition = draft.definition;
    validation.abort();
    validation = new AbortController();
    const { signal } = validation;
    await new Promise((resolve) => setTimeout(resolve, VALIDATION_DELAY_MS));
    const json = { files: [], definition: draft.definition.fields.length ? draft.serialize() : undefined };
    const error = await sendRequest("/v1/digits/review", { method: "POST", json, signal }).catch((error) => error);
    if (signal.aborted) return;
    validationMessage.textContent = hasErrorCode(error, "bad_template") ? describeInvalidDefinition(error) : "";
  }

  /**
   * Resolve to whether `templateName` may be written. It asks before replacing a template other than the one that was
   * opened, which may have been saved from another tab, or belong to the collection of a key that was entered since.
   * @param {string} templateName
   */
  async function confirmOverwrite(templateName) {
    /** @type {Api.TemplateList} */
    const { templates } = await sendRequest("/v1/templates");
    const storedTemplate = templates.find(({ name }) => name === templateName);
    if (!storedTemplate || storedTemplate.updated_at === template?.updated_at) return true;
    const consequence = file
      ? "A template of this name exists. Its fields, checks and reference image are replaced."
      : "The stored template is no longer the one that you opened. Its fields and checks are replaced.";
    return showConfirmDialog(`Replace ${templateName}?`, consequence, "Replace", { isDestructive: true });
  }

  async function saveTemplate() {
    const templateName = nameInput.value.trim();
    nameInput.value = templateName;
    if (!nameInput.reportValidity()) return;
    if (!draft.definition.fields.length) throw new Error("Add at least one field.");
    if (!(await confirmOverwrite(templateName))) return;
    const definition = draft.serialize();
    const body = new FormData();
    body.append("definition", JSON.stringify(definition));
    if (file) body.append("file", file, "reference");
    const content = file ? { body, bodyBytes: file.size } : { json: { definition } };
    try {
      await sendRequest(getTemplatePath(templateName), {
        method: "PUT",
        timeoutSeconds: SAVE_TIMEOUT_SECONDS,
        ...content,
      });
    } catch (error) {
      throw hasErrorCode(error, "bad_template") ? new Error(describeInvalidDefinition(error)) : error;
    }
    onSave(templateName);
  }

  function render() {
    const proposalCount = boxes.listOpenProposals().length;
    acceptAllButton.textContent = `Add ${formatCount(proposalCount, "proposed field")}`;
    acceptAllButton.hidden = proposalCount === 0;
    undoButton.disabled = !draft.canUndo;
    validateDefinition();
  }

  // A press on a box selects it before the name's input loses the focus, which would be too late to save that name.
  boxes.node.addEventListener("pointerdown", fieldForm.renameField, { capture: true });
  node.onkeydown = (event) => {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
    if (isUndo && !(event.target instanceof HTMLInputElement)) draft.undo();
  };
  draft.addEventListener("change", render);
  render();
  return { node, hasChanges: () => draft.hasChanges };
}
