/** The few-shot model that was last changed on the Teach screen, which both Photos screens then default to. */

const STORAGE_NAME = "fivesight-recent-model";
let changeCount = 0;

/** @param {string} modelName */
export function recordModelChange(modelName) {
  changeCount += 1;
  localStorage.setItem(STORAGE_NAME, modelName);
}

/** Return the model's name, which may belong to another collection or to a deleted model. */
export const getRecentModelName = () => localStorage.getItem(STORAGE_NAME) ?? undefined;

/** Return the number of changes since the page was loaded. */
export const getModelChangeCount = () => changeCount;
