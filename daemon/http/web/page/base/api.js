// Requests to the daemon. Paths are relative, as a proxy may serve the page from a folder.

/** @typedef {Record<string, any>} Job as in docs/openapi.json */
/** @typedef {Record<string, any>} Field as in docs/protocol.md */
/** @typedef {Record<string, any>} Status an event of v1/events */

// Daemons behind one proxy share an origin, and so its storage.
const KEY_ITEM = `latentd key ${location.pathname}`;
const INTERACTIVE_PRIORITY = 1;
const JSON_HEADERS = { "Content-Type": "application/json" };

let key = null;
try {
  key = localStorage.getItem(KEY_ITEM);
} catch {
  // With storage blocked, a key lasts as long as the page.
}

export const hasKey = () => key !== null;

/** @param {string | null} value */
export function setKey(value) {
  key = value;
  try {
    if (value === null) localStorage.removeItem(KEY_ITEM);
    else localStorage.setItem(KEY_ITEM, value);
  } catch {
    // With storage blocked, the key is kept only in memory.
  }
}

/**
 * Throws an Error with the daemon's message, its `status`, and perhaps the `param` at fault.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
export async function request(path, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The daemon cannot be reached.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status, param: error?.param });
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
export const json = async (path, options) => (await request(path, options)).json();

/**
 * @param {string} path
 * @param {object} body
 * @param {RequestInit} [options]
 */
export const post = (path, body, options) =>
  request(path, { ...options, method: "POST", headers: JSON_HEADERS, body: JSON.stringify(body) });

/**
 * Yields the data of each server-sent event, and throws at one that is an error. EventSource cannot send a key.
 * @param {Response} response
 * @param {() => void} onBytes
 */
export async function* eventsOf(response, onBytes = () => {}) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    onBytes();
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => /^data: ?\{/.test(each))) {
      const event = JSON.parse(line.slice("data:".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

const postFile = (path, body) =>
  json(path, { method: "POST", headers: { "Content-Type": "application/octet-stream" }, body });

/**
 * @param {File} file
 * @returns {Promise<string>} the file's digest
 */
export const upload = async (file) => (await postFile("v1/uploads", file)).file;

/**
 * @param {File} file
 * @returns {Promise<Record<string, any>>} its text, title, author, cover and contents
 */
export const readBook = (file) => postFile(`v1/books?name=${encodeURIComponent(file.name)}`, file);

/**
 * @param {Record<string, unknown>} job
 * @returns {Promise<number | string>} the id of the job or the batch
 */
export async function submit(job) {
  const { id } = await (await post("v1/jobs", { ...job, priority: INTERACTIVE_PRIORITY })).json();
  dispatchEvent(new CustomEvent("submitted", { detail: id }));
  return id;
}

/**
 * @param {number | string} id of a job or a batch
 * @param {"cancel" | "retry"} verb
 */
export const change = (id, verb) => json(`v1/jobs/${id}/${verb}`, { method: "POST" });

/** @param {number | string} id of a job or a batch */
export const remove = (id) => json(`v1/jobs/${id}`, { method: "DELETE" });

/** @param {{url: string}} result */
export const urlOf = (result) => result.url.slice(1);

/** @param {string} path */
export const blobAt = async (path) => (await request(path)).blob();
