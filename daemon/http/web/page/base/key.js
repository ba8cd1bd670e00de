// Asking for the API key, and forgetting it.

import { hasKey, setKey } from "./api.js";
import { byId, setText } from "./dom.js";
import { discardAll } from "./storage.js";

const dialog = byId("sign-in");
const forget = byId("forget-key");
let entered = null;

forget.hidden = !hasKey();
forget.addEventListener("click", async () => {
  setKey(null);
  await discardAll(); // the key's conversations and drafts must not be left for the next user
  location.reload();
});

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  event.target.reset();
  forget.hidden = false;
  entered?.();
  entered = null;
  dialog.close();
});

// The dialog cannot be dismissed, since the page does not work without a key.
dialog.addEventListener("close", () => entered && !dialog.open && dialog.showModal());

/** @returns {Promise<void>} resolves once a key has been entered */
export function askForKey() {
  setText(byId("key-error"), hasKey() ? "The daemon does not accept that key." : "");
  setKey(null);
  forget.hidden = true;
  dialog.showModal();
  return new Promise((done) => (entered = done));
}
