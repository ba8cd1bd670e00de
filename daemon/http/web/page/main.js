// Joins the parts of the page: hands them the daemon's statuses, and the files that are pasted or dropped.

import { address, followAddress, linkTo, onAddress } from "./base/address.js";
import { byId, make, setText } from "./base/dom.js";
import { follow } from "./base/events.js";
import { askForKey } from "./base/key.js";
import { refreshModels } from "./base/models.js";
import { addToChat, showChatModels } from "./chat/chat.js";
import { addToForm, showModels } from "./form/form.js";
import { updatePipeline } from "./queue/pipeline.js";
import { updateQueue } from "./queue/queue.js";
import "./results/detail.js";
import { cardOf, refreshGallery, showFilters, updateGallery } from "./results/gallery.js";

// Here the form is above the results, and not beside them.
const oneColumn = matchMedia("(width < 52rem)");

/** The job or batch that was last submitted, until its card has been brought into view. */
let awaited = null;

function showConnection(state, text) {
  byId("connection").dataset.state = document.body.dataset.connection = state;
  setText(byId("connection"), text);
}

async function onConnection() {
  const models = refreshModels();
  refreshGallery();
  followAddress();
  try {
    await models;
    showFilters();
    showChatModels();
    await showModels();
  } catch (error) {
    setText(byId("form-error"), error.message);
  }
}

function takeFiles(event, transfer) {
  if (event.defaultPrevented || !transfer.files.length) return;
  event.preventDefault();
  if (!document.querySelector("dialog[open]")) (address().view === "chat" ? addToChat : addToForm)([...transfer.files]);
}

const tabs = [make("a", linkTo({ view: null }), "Create"), make("a", linkTo({ view: "chat" }), "Chat")];
byId("views").append(...tabs);
onAddress(({ view }) => {
  byId("create").hidden = view === "chat";
  tabs.forEach((tab, place) => (tab.ariaCurrent = place === Number(view === "chat") && "page"));
});
byId("skip").addEventListener("click", () => byId("gallery-title").focus());

addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));
addEventListener("paste", (event) => {
  // Office programs copy a picture of the text along with the text.
  const isText = event.clipboardData.types.includes("text/plain") && event.clipboardData.types.includes("text/html");
  if (!isText) takeFiles(event, event.clipboardData);
});

addEventListener("submitted", ({ detail: id }) => {
  if (!oneColumn.matches) return;
  awaited = id;
  document.activeElement.blur(); // which closes a phone's keyboard
  byId("queue-title").scrollIntoView({ block: "start" });
  refreshGallery();
});
addEventListener("refreshed", () => {
  const card = cardOf(awaited);
  if (!card) return;
  awaited = null;
  if (!document.activeElement.matches("textarea, input")) card.scrollIntoView({ block: "nearest" });
});

follow({
  open() {
    showConnection("live", "Live");
    onConnection();
  },
  status(status) {
    updateQueue(status);
    updatePipeline(status);
    updateGallery(status);
  },
  lost(error) {
    const reason = error?.status < 500 ? error.message : "The daemon is not answering";
    showConnection("lost", `${reason} — reconnecting`);
  },
  refused() {
    showConnection("locked", "Signed out");
    return askForKey();
  },
});
