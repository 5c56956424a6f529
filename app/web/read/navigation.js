/** Passes work between the Scans and Templates screens. The target screen takes it when the router enters it. */

/** @type {{ referenceFile?: InputFile, templateName?: string }} */
const pendingWork = {};

/** @param {InputFile} referenceFile The reference image of the new template. */
export function openNewTemplate(referenceFile) {
  pendingWork.referenceFile = referenceFile;
  location.hash = "#read/templates";
}

/** @param {string} templateName */
export function openScansWithTemplate(templateName) {
  pendingWork.templateName = templateName;
  location.hash = "#read";
}

/**
 * Return the work that was passed under `key`, once.
 * @template {keyof typeof pendingWork} Key
 * @param {Key} key
 */
export function takePendingWork(key) {
  const work = pendingWork[key];
  delete pendingWork[key];
  return work;
}
