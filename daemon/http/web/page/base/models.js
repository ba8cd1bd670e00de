// The installed models, and their descriptions.

import { eventsOf, json, request } from "./api.js";

/** The answer of v1/models, as it was last read. */
export const installed = { data: [], defaults: {}, adapters: [] };

let reading = Promise.resolve();

export const refreshModels = () => (reading = json("v1/models").then((answer) => Object.assign(installed, answer)));

/** Settles once `installed` is as fresh as it will be. */
export const modelsAreRead = () => reading.catch(() => {});

/** @param {string} [task] */
export const modelsFor = (task) =>
  installed.data.filter((entry) => !task || entry.tasks.includes(task)).map((entry) => entry.id);

/**
 * Fetches a model with its description. The daemon hashes new weights first, which may take minutes.
 * @param {string} id
 * @param {(news: string) => void} onHashing
 */
export async function fetchModel(id, onHashing = () => {}) {
  const response = await request(`v1/models/${encodeURIComponent(id)}`, { headers: { Accept: "text/event-stream" } });
  for await (const event of eventsOf(response)) {
    if (event.description) return event;
    onHashing(`Hashing the weights of ${id}: ${Math.floor((100 * event.hashed) / event.size)}%`);
  }
  throw new Error("The daemon cannot be reached.");
}

/**
 * Fetches the first model whose task has a field: of those preferred, the task's default, and the rest.
 * @param {string} task
 * @param {string} field
 * @param {...string} preferred
 */
export async function findModel(task, field, ...preferred) {
  const able = modelsFor(task);
  for (const id of new Set([...preferred, installed.defaults[task], ...able])) {
    const model = able.includes(id) && (await fetchModel(id));
    if (model && model.description.tasks[task]?.fields[field]) return model;
  }
  throw new Error(`No installed model takes ${field} for the task ${task}. \`latent pull\` lists more models.`);
}
