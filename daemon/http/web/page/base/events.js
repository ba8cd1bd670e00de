// The daemon's stream of statuses.

import { eventsOf, request } from "./api.js";

const SILENCE_MS = 30_000; // the daemon writes at least every 10 s
const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 4000;

async function* statuses(connection) {
  const watch = () => setTimeout(() => connection.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const response = await request("v1/events", { signal: connection.signal });
    yield* eventsOf(response, () => {
      clearTimeout(watchdog);
      watchdog = watch();
    });
  } finally {
    clearTimeout(watchdog);
    connection.abort();
  }
}

const visibilityChange = () =>
  new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));

/**
 * Follows the daemon for as long as the page is open.
 * @param {object} on
 * @param {() => void} on.open before the first status of each connection
 * @param {(status: import("./api.js").Status) => void} on.status
 * @param {(error?: Error) => void} on.lost
 * @param {() => Promise<void>} on.refused settles when there is a key to try
 */
export async function follow(on) {
  let connection;
  let delay = FIRST_RETRY_MS;
  // A browser allows six connections to a host, which hidden tabs would use up.
  document.addEventListener("visibilitychange", () => document.hidden && connection?.abort());
  for (;;) {
    while (document.hidden) await visibilityChange();
    let isOpen = false;
    let failure;
    try {
      for await (const status of statuses((connection = new AbortController()))) {
        if (!isOpen) on.open();
        isOpen = true;
        delay = FIRST_RETRY_MS;
        on.status(status);
      }
    } catch (error) {
      failure = error;
    }
    if (failure?.status === 401) {
      await on.refused();
    } else if (!document.hidden) {
      on.lost(failure);
      await new Promise((done) => setTimeout(done, delay));
      delay = Math.min(2 * delay, LAST_RETRY_MS);
    }
  }
}
