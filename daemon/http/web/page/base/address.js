// What is in view is kept in the address, as #batch=b3&job=17, so that it has a link and the Back button works.

const listeners = [];

/** @returns {Record<string, string>} */
export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Record<string, unknown>} parts empty parts are left out */
export const queryOf = (parts) => `${new URLSearchParams(Object.entries(parts).filter(([, value]) => value))}`;

/** @param {(parts: Record<string, string>) => void} listener */
export const onAddress = (listener) => listeners.push(listener);

export const followAddress = () => listeners.forEach((listener) => listener(address()));

/**
 * @param {Record<string, unknown>} changes to the address; null removes a part
 * @param {{replaces?: boolean}} options whether it takes the place of the history's present entry
 */
export function go(changes, { replaces = false } = {}) {
  const hash = `#${queryOf({ ...address(), ...changes })}`;
  if (hash !== (location.hash || "#")) history[replaces ? "replaceState" : "pushState"](null, "", hash);
  followAddress();
}

/**
 * The attributes of a link. A plain click keeps the rest of the address, and the link itself has only `changes`.
 * @param {Record<string, unknown>} changes
 */
export const linkTo = (changes) => ({
  href: `#${queryOf(changes)}`,
  onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  },
});

addEventListener("hashchange", followAddress);
