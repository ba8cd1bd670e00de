// The conversations, which only the browser keeps, and asking a model for the next turn.

import { eventsOf, post } from "../base/api.js";
import { discard, loadAll, save } from "../base/storage.js";

/** @typedef {{role: string, text: string, pictures?: File[], model?: string, note?: string}} Turn */
/** @typedef {{key: string, model?: string, usedAt: number, turns: Turn[]}} Conversation */

const PREFIX = "chat ";

/** @type {Set<Conversation>} */
const kept = new Set(await loadAll(PREFIX));

export const conversations = () => [...kept].sort((a, b) => b.usedAt - a.usedAt);

/**
 * @param {Turn[]} turns
 * @returns {Conversation}
 */
export const newConversation = (turns = []) => ({ key: `${PREFIX}${Date.now()} ${Math.random()}`, usedAt: 0, turns });

/** @param {Conversation} conversation */
export function keep(conversation) {
  conversation.usedAt = Date.now();
  kept.add(conversation);
  save(conversation.key, conversation);
}

/** @param {Conversation} conversation */
export function forget(conversation) {
  kept.delete(conversation);
  discard(conversation.key);
}

const dataUrlOf = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} can no longer be read.`));
    reader.readAsDataURL(file);
  });

async function messageOf({ role, text, pictures = [] }) {
  if (!pictures.length) return { role, content: text };
  const urls = await Promise.all(pictures.map(dataUrlOf));
  return { role, content: [...urls.map((url) => ({ type: "image_url", image_url: { url } })), { type: "text", text }] };
}

/**
 * Yields the pieces of the answer, as {text, reason}. Only the last has a reason. Aborting cancels the job.
 * @param {string} model
 * @param {Turn[]} turns
 * @param {AbortSignal} signal
 */
export async function* answer(model, turns, signal) {
  const messages = await Promise.all(turns.map(messageOf));
  const response = await post("v1/chat/completions", { model, messages, stream: true }, { signal });
  let hasEnded = false;
  for await (const { choices } of eventsOf(response)) {
    for (const { delta, finish_reason: reason } of choices) {
      hasEnded ||= Boolean(reason);
      yield { text: delta.content ?? "", reason };
    }
  }
  if (!hasEnded) throw new Error("The connection ended before the answer did.");
}
