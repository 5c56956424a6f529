/** The IndexedDB database in which the files under review outlast a reload or a crash. Each record has a `key`. */

/** @typedef {"settings" | "files" | "pages" | "previews"} StoreName */

const DATABASE_NAME = "fivesight-scans";
/** @type {StoreName[]} */
const STORE_NAMES = ["settings", "files", "pages", "previews"];
/** @type {Promise<IDBDatabase> | undefined} */
let connection;

/**
 * @template Result
 * @param {IDBRequest<Result>} request
 * @returns {Promise<Result>}
 */
const awaitRequest = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function openDatabase() {
  const request = indexedDB.open(DATABASE_NAME);
  request.onupgradeneeded = () => {
    for (const storeName of STORE_NAMES) request.result.createObjectStore(storeName, { keyPath: "key" });
  };
  return awaitRequest(request);
}

/** @param {IDBTransactionMode} mode */
async function beginTransaction(mode) {
  connection ??= openDatabase();
  return (await connection).transaction(STORE_NAMES, mode, { durability: "strict" });
}

/**
 * Resolve to the records of every store, by key. A blob in a record is read from disk only when it is used.
 * @returns {Promise<Record<StoreName, any[]>>}
 */
export async function loadRecords() {
  const transaction = await beginTransaction("readonly");
  const requests = STORE_NAMES.map((storeName) => awaitRequest(transaction.objectStore(storeName).getAll()));
  const [settings, files, pages, previews] = await Promise.all(requests);
  return { settings, files, pages, previews };
}

/**
 * Empty the stores `clearedStoreNames` and then put `records`, atomically. Resolves once that is on disk.
 * @param {Partial<Record<StoreName, object[]>>} records
 * @param {StoreName[]} [clearedStoreNames]
 */
export async function saveRecords(records, clearedStoreNames = []) {
  const transaction = await beginTransaction("readwrite");
  for (const storeName of clearedStoreNames) transaction.objectStore(storeName).clear();
  for (const storeName of STORE_NAMES) {
    for (const record of records[storeName] ?? []) transaction.objectStore(storeName).put(record);
  }
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
}
