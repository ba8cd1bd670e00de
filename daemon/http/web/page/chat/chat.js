// The chat: its list of conversations, its model, and writing a message.

import { go, onAddress } from "../base/address.js";
import { announce, byId, fillMenu, isConfirmed, liveList, make, pictureOf, setText, withCode } from "../base/dom.js";
import { fetchModel, installed, modelsFor } from "../base/models.js";
import { PICTURE_TYPES, fieldTypeOf } from "../form/files.js";
import { answer, conversations, forget, keep, newConversation } from "./conversations.js";
import { transcript } from "./transcript.js";

const TITLE_CHARACTERS = 100;

const menu = byId("chat-model");
const box = byId("message");
const alert = byId("chat-error");
const showTurns = transcript(regenerate);

let current = conversations()[0] ?? newConversation();
let attachments = [];
let describedModel = null;
/** @type {AbortController | null} */
let answering = null;

export const chatModel = () => menu.value;

function listEntry(conversation) {
  const words = conversation.turns.find((turn) => turn.role === "user")?.text.slice(0, TITLE_CHARACTERS) || "A picture";
  const opener = make("button", { class: "quiet", dir: "auto", onclick: () => open(conversation) }, words);
  const erase = ({ target }) => {
    if (!isConfirmed(target, "Delete")) return;
    if (conversation === current) open(newConversation());
    forget(conversation);
    show();
  };
  const eraser = make("button", { class: "quiet danger", "aria-label": `Delete ${words}`, onclick: erase }, "×");
  return { element: make("li", {}, opener, eraser), update: () => (opener.ariaCurrent = conversation === current) };
}

const showList = liveList(byId("conversations"), (conversation) => conversation, listEntry);

function show(goesToEnd = false) {
  showList(conversations());
  showTurns(current.turns, goesToEnd);
  byId("chat").toggleAttribute("data-answering", Boolean(answering));
  setText(byId("message-send"), answering ? "Stop" : "Send");
}

function setAttachments(files) {
  attachments = files;
  const chip = (file) => {
    const onclick = () => {
      setAttachments(attachments.filter((other) => other !== file));
      box.focus();
    };
    return make("button", { type: "button", "aria-label": `Remove ${file.name}`, onclick }, pictureOf(file));
  };
  byId("attachments").replaceChildren(...files.map(chip));
}

async function describeModel() {
  const id = menu.value;
  if (byId("chat").hidden || id === describedModel) return;
  describedModel = id;
  const setNote = (text) => id === menu.value && byId("chat-note").replaceChildren(...withCode(text));
  try {
    if (!id) return setNote("No installed model answers questions. `latent pull smollm2` fetches one.");
    const { note, description } = await fetchModel(id, setNote);
    setNote(note);
    if (id === menu.value) byId("attach").hidden = !description.tasks.ask.fields.images;
  } catch (error) {
    describedModel = null;
    setText(alert, error.message);
  }
}

export function showChatModels() {
  fillMenu(menu, modelsFor("ask"), menu.value, current.model, installed.defaults.ask);
  describeModel();
}

function stop() {
  answering?.abort();
  answering = null;
}

function open(conversation) {
  stop();
  current = conversation;
  fillMenu(menu, modelsFor("ask"), conversation.model, menu.value);
  describeModel();
  setText(alert);
  show(true);
  box.focus();
}

/** Adds the model's answer to `turns`, which become the conversation's. Returns false if there was no answer at all. */
async function respond(turns) {
  const [conversation, before] = [current, current.turns];
  const turn = { role: "assistant", text: "", model: menu.value };
  const request = (answering = new AbortController());
  Object.assign(conversation, { model: turn.model, turns: [...turns, turn] });
  setText(alert);
  show(true);
  let frame;
  try {
    for await (const { text, reason } of answer(turn.model, turns, request.signal)) {
      const isFirst = !turn.text;
      turn.text += text;
      if (isFirst) keep(conversation); // a reload during the answer must not lose the question
      if (reason === "length") turn.note = "cut off at the longest answer";
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => show());
    }
    announce(turn.text);
    if (!turn.text) turn.note = "the answer is empty";
  } catch (error) {
    if (!request.signal.aborted) setText(alert, error.message);
    if (turn.text) turn.note = "stopped";
    else conversation.turns = before;
  }
  if (answering === request) answering = null;
  if (conversation.turns !== before && conversations().includes(conversation)) keep(conversation);
  if (!conversation.turns.length) forget(conversation);
  show();
  return conversation.turns !== before;
}

function regenerate() {
  if (!answering) respond(current.turns.slice(0, -1));
}

async function send() {
  const [conversation, text, pictures] = [current, box.value.trim(), attachments];
  if (answering || !(text || pictures.length)) return;
  box.value = "";
  setAttachments([]);
  if ((await respond([...current.turns, { role: "user", text, pictures }])) || conversation !== current) return;
  // The message goes back to be corrected or sent again.
  box.value = `${text}\n${box.value}`.trim();
  setAttachments([...pictures, ...attachments]);
}

/** @param {File[]} files */
export function addToChat(files) {
  const other = files.find((file) => fieldTypeOf(file) !== "pictures");
  if (other) return setText(alert, `A message takes only pictures, and ${other.name} is not one.`);
  if (byId("attach").hidden) return setText(alert, `${menu.value} reads no pictures. Choose another model.`);
  setText(alert);
  setAttachments([...attachments, ...files]);
  box.focus();
}

/**
 * Brings a new conversation into view.
 * @param {string} model
 * @param {import("./conversations.js").Turn[]} turns
 * @param {File[]} pictures for its next message
 */
export function openInChat(model, turns, pictures) {
  go({ job: null, view: "chat" });
  open({ ...newConversation(turns), model });
  setAttachments(pictures);
}

onAddress(({ view }) => {
  const wasHidden = byId("chat").hidden;
  byId("chat").hidden = view !== "chat";
  if (!wasHidden || view !== "chat") return;
  if (installed.data.length) describeModel();
  show(true);
  box.focus();
});
menu.addEventListener("change", describeModel);
byId("new-chat").addEventListener("click", () => open(newConversation()));
byId("attach-files").accept = PICTURE_TYPES;
byId("attach-files").addEventListener("change", ({ target }) => {
  addToChat([...target.files]);
  target.value = "";
});
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (answering) stop();
  else send();
});
