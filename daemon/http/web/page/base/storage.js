// What outlasts a reload. IndexedDB holds files as well as text. Where it is blocked or full, nothing is kept.

const STORE = "items";

const outcomeOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function open() {
  // Daemons behind one proxy share an origin, and so its storage.
  const request = indexedDB.open(`latentd ${location.pathname}`);
  request.onupgradeneeded = () => request.result.createObjectStore(STORE);
  return outcomeOf(request);
}

const database = open().catch(() => null);

async function withStore(mode, use) {
  try {
    const transaction = (await database).transaction(STORE, mode);
    const outcome = outcomeOf(use(transaction.objectStore(STORE)));
    transaction.commit(); // now, as the page may be about to close
    return await outcome;
  } catch {
    return undefined;
  }
}

/** @param {string} key */
export const load = (key) => withStore("readonly", (store) => store.get(key));

/** @param {string} prefix of the keys */
export const loadAll = async (prefix) =>
  (await withStore("readonly", (store) => store.getAll(IDBKeyRange.bound(prefix, `${prefix}\uffff`)))) ?? [];

/**
 * @param {string} key
 * @param {unknown} value
 */
export const save = (key, value) => withStore("readwrite", (store) => store.put(value, key));

/** @param {string} key */
export const discard = (key) => withStore("readwrite", (store) => store.delete(key));

export const discardAll = () => withStore("readwrite", (store) => store.clear());
