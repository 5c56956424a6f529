/** A template's definition while it is edited, with a history for undo. The server validates it. */

const IDENTIFIER = /^[\p{L}_][\p{L}\p{N}_]*$/u;
/** A quoted name, or an identifier that is not a function's. */
const NAME_TOKEN = /"[^"]+"|[\p{L}\p{N}_]+(?![\p{L}\p{N}_]|\s*\()/gu;
const MAX_UNDO_COUNT = 200;

/** @param {string} templateName */
export const getTemplatePath = (templateName) => `/v1/templates/${encodeURIComponent(templateName)}`;

/**
 * Return `fieldName` as it is written in a check.
 * @param {string} fieldName
 */
export const quoteName = (fieldName) => (IDENTIFIER.test(fieldName) ? fieldName : `"${fieldName}"`);

/** It dispatches `change` after every change, including one of the selection. */
export class Draft extends EventTarget {
  /** The index of the selected field, or -1. */
  selectedIndex = -1;
  /** @type {Api.TemplateDefinition[]} */
  #history = [];
  /** @type {unknown} */
  #latestGesture;
  #initialDefinition;

  /** @param {Api.TemplateDefinition} definition It is replaced by each change, and never modified. */
  constructor(definition) {
    super();
    this.definition = definition;
    this.#initialDefinition = definition;
  }

  get hasChanges() {
    return this.definition !== this.#initialDefinition;
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  /** @returns {Api.Field | undefined} */
  get selectedField() {
    return this.definition.fields[this.selectedIndex];
  }

  /** Return the definition to send, which has no blank checks. */
  serialize() {
    return { ...this.definition, checks: this.definition.checks.filter((check) => check.trim()) };
  }

  /** @param {number} index */
  select(index) {
    this.selectedIndex = index;
    this.dispatchEvent(new Event("change"));
  }

  /**
   * Append `newFields`, each with an unused name, and select the last.
   * @param {Omit<Api.Field, "name">[]} newFields
   */
  addFields(newFields) {
    const fields = [...this.definition.fields];
    for (const field of newFields) {
      const prefix = field.row_count ? "table" : "field";
      let number = fields.length + 1;
      while (fields.some(({ name }) => name === `${prefix}_${number}`)) number += 1;
      fields.push({ ...field, name: `${prefix}_${number}` });
    }
    this.selectedIndex = fields.length - 1;
    this.#update({ fields });
  }

  /**
   * Change the selected field. A new name also replaces the old one in the checks.
   * @param {Partial<Api.Field>} changes
   * @param {unknown} [gesture] Consecutive changes with the same value, such as those of one drag, are undone together.
   */
  updateField(changes, gesture) {
    const field = this.selectedField;
    if (!field) return;
    const newField = { ...field, ...changes };
    /** @param {string} token */
    const renameToken = (token) =>
      [quoteName(field.name), `"${field.name}"`].includes(token) ? quoteName(newField.name) : token;
    const checks = this.definition.checks.map((check) => check.replace(NAME_TOKEN, renameToken));
    this.#update({ fields: this.definition.fields.with(this.selectedIndex, newField), checks }, gesture);
  }

  /** @param {1 | -1} offset Moves the selected field among the spreadsheet's columns. */
  moveField(offset) {
    const { fields } = this.definition;
    const index = this.selectedIndex;
    if (!fields[index] || !fields[index + offset]) return;
    this.selectedIndex += offset;
    this.#update({ fields: fields.with(index, fields[index + offset]).with(index + offset, fields[index]) });
  }

  deleteField() {
    if (!this.selectedField) return;
    const fields = this.definition.fields.toSpliced(this.selectedIndex, 1);
    this.selectedIndex = Math.min(this.selectedIndex, fields.length - 1);
    this.#update({ fields });
  }

  /**
   * @param {string[]} checks
   * @param {unknown} [gesture] See `updateField`.
   */
  setChecks(checks, gesture) {
    this.#update({ checks }, gesture);
  }

  undo() {
    this.definition = this.#history.pop() ?? this.definition;
    this.#latestGesture = undefined;
    this.select(Math.min(this.selectedIndex, this.definition.fields.length - 1));
  }

  /**
   * @param {Partial<Api.TemplateDefinition>} changes
   * @param {unknown} [gesture]
   */
  #update(changes, gesture) {
    if (gesture === undefined || gesture !== this.#latestGesture) {
      this.#history = [...this.#history, this.definition].slice(-MAX_UNDO_COUNT);
    }
    this.#latestGesture = gesture;
    this.definition = { ...this.definition, ...changes };
    this.dispatchEvent(new Event("change"));
  }
}
