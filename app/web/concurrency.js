/** Limits how many asynchronous tasks run at once. */

/**
 * Return a function that schedules a task and resolves to its result. Tasks are assigned round-robin to
 * `maxConcurrent` serial queues, so with 1 they run strictly in order.
 * @param {number} maxConcurrent
 * @returns {<Result>(task: () => Promise<Result>) => Promise<Result>}
 */
export function createLimiter(maxConcurrent) {
  /** @type {Promise<unknown>[]} */
  const queueTails = Array.from({ length: maxConcurrent }, () => Promise.resolve());
  return (task) => {
    const result = Promise.resolve(queueTails.shift()).then(task);
    queueTails.push(result.catch(() => {})); // a rejection must not block the tasks that follow
    return result;
  };
}
