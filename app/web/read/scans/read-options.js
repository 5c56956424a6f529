/** The choices of how files are read: a template or totals for all of them, and a pattern and a reader for new ones. */

import { getStoredKey, sendRequest } from "../../api.js";
import { showConfirmDialog } from "../../dialogs.js";
import { setChildren, tags } from "../../dom.js";
import { createField, createNote, createNotice } from "../../widgets.js";

/** @import { Layout } from "./requests.js" */
/** @import { Workspace } from "./workspace.js" */

const { button, div, optgroup, option, p, select } = tags;
const TEMPLATE_PREFIX = "template:";
const TOTALS_LABELS = {
  "": "A page of numbers",
  columns: "A table with column totals",
  rows: "A table with row totals",
  both: "A table with column and row totals",
};
const PATTERN_LABELS = {
  "": "Any numbers",
  integer: "Whole numbers",
  decimal: "Decimals",
  date: "Dates",
  time: "Times",
};

/** @param {Record<string, string>} labelsByValue */
const createOptions = (labelsByValue) => Object.entries(labelsByValue).map(([value, text]) => option({ value }, text));

/** @param {Workspace} workspace */
export function createReadOptions(workspace) {
  const layoutSelect = select({ onchange: () => selectLayout(layoutSelect.value) });
  const patternSelect = select(createOptions(PATTERN_LABELS));
  const readerSelect = select();
  const readerField = Object.assign(createField("Reader", readerSelect), { hidden: true });
  const keyHint = createNote("Templates and readers that you trained appear here once you enter the key.");
  const changeNotice = div();
  /** @type {Api.Template[]} */
  let templates = [];

  /**
   * @param {string} value Of an option.
   * @returns {Layout | undefined} Undefined for a template that the key's collection does not have.
   */
  function findLayout(value) {
    if (!value.startsWith(TEMPLATE_PREFIX)) return { totals: value || undefined };
    const template = templates.find(({ name }) => TEMPLATE_PREFIX + name === value);
    return template && { template: { name: template.name, definition: template.definition } };
  }

  function getLayoutValue() {
    const { template, totals = "" } = workspace.layout;
    return template ? TEMPLATE_PREFIX + template.name : totals;
  }

  /** @param {Layout} layout */
  const discardsCorrections = (layout) => workspace.needsRereading(layout) && workspace.hasCorrections;

  /** @param {string} value */
  async function selectLayout(value) {
    const layout = findLayout(value);
    const consequence = "The files are read again, and your corrections are lost.";
    const askUser = () =>
      showConfirmDialog("Read the files again?", consequence, "Read again", { isDestructive: true });
    if (layout && (!discardsCorrections(layout) || (await askUser()))) workspace.setLayout(layout);
    renderLayouts();
  }

  /** A template that is in use stays listed, even with no key or after it was deleted. */
  function renderLayouts() {
    const names = new Set([workspace.layout.template ?? [], templates].flat().map((template) => template.name));
    const templateOptions = [...names].sort().map((name) => option({ value: TEMPLATE_PREFIX + name }, name));
    const templateGroup = names.size > 0 && optgroup({ label: "A copy of the form" }, templateOptions);
    setChildren(layoutSelect, createOptions(TOTALS_LABELS), templateGroup);
    layoutSelect.value = getLayoutValue();
    const storedLayout = findLayout(getLayoutValue());
    const isOutdated = storedLayout && workspace.needsRereading(storedLayout);
    const rereadButton = button({ className: "small", onclick: () => selectLayout(getLayoutValue()) }, "Read again");
    const message = p("The template's fields have changed since these files were read.");
    setChildren(changeNotice, isOutdated && createNotice(message, rereadButton));
  }

  /**
   * List the key's templates and readers. Failures are ignored, since reading a file reports its own errors.
   * @param {string} [templateName] A template to select.
   */
  async function loadChoices(templateName) {
    keyHint.hidden = Boolean(getStoredKey());
    renderLayouts();
    /** @type {Promise<Api.ModelList>} */
    const modelRequest = sendRequest("/v1/models");
    /** @type {Promise<Api.TemplateList> | undefined} */
    const templateRequest = getStoredKey() ? sendRequest("/v1/templates") : undefined;
    const [modelList, templateList] = await Promise.all([
      modelRequest.catch(() => {}),
      templateRequest?.catch(() => {}),
    ]);
    const readers = modelList?.models.filter((model) => model.kind === "reader") ?? [];
    const options = readers.map(({ name }) => option({ selected: name === readerSelect.value }, name));
    setChildren(readerSelect, option({ value: "" }, "The default"), options);
    readerField.hidden = readers.length < 2;

    templates = templateList?.templates ?? [];
    const storedLayout = workspace.layout.template && findLayout(getLayoutValue());
    if (templateName) await selectLayout(TEMPLATE_PREFIX + templateName);
    else if (storedLayout && !discardsCorrections(storedLayout)) workspace.setLayout(storedLayout);
    renderLayouts();
  }

  return {
    layoutField: createField("Each page is", layoutSelect),
    fileFields: [createField("The next files hold", patternSelect), readerField],
    keyHint,
    changeNotice,
    loadChoices,
    getFileOptions: () => ({ pattern: patternSelect.value, model: readerSelect.value }),
  };
}
