// Making a result the input of another job.

import { blobAt } from "../base/api.js";
import { byId } from "../base/dom.js";
import { fetchModel, findModel, modelsFor } from "../base/models.js";
import { textOf } from "../base/words.js";
import { chatModel, openInChat } from "../chat/chat.js";
import { takesFiles } from "../form/fields.js";
import { chosenOf } from "../form/files.js";
import { openInForm } from "../form/form.js";
import { resultFile } from "./download.js";

const VARIATION_STRENGTH = 0.6;
/** A recording that is longer than about this would fill the model's context. */
const MAX_VOICE_CHARACTERS = 2000;

const resultAsInput = async (job) => [chosenOf(await resultFile(job, 0))];

/** Returns a job's files for a field. The daemon gives back only pictures, so the others go by their digests. */
function inputsOf(job, field) {
  const chosen = async (name, place) => {
    const key = `${field}.${place}`;
    if (!["images", "mask", "cover"].includes(field)) return { name, digest: job.files[key] };
    return chosenOf(new File([await blobAt(`v1/jobs/${job.id}/pictures/${key}`)], name));
  };
  return job.record.job[field] && Promise.all(job.record.job[field].map(chosen));
}

/**
 * Fills the form in with a job's settings.
 * @param {import("../base/api.js").Job} job in full
 */
export async function reuseSettings(job) {
  const model = await fetchModel(job.model);
  const values = { voice: undefined };
  for (const [name, field] of Object.entries(model.description.tasks[job.task]?.fields ?? {}))
    values[name] = takesFiles(field) ? await inputsOf(job, name) : job.record.job[name];
  openInForm(model, job.task, values);
}

async function edit(job) {
  const model = await findModel("edit", "images", job.model);
  // A model that needs a mask follows no instructions, and its prompt describes the whole picture.
  const needsMask = model.description.tasks.edit.fields.mask?.required;
  const prompt = needsMask ? job.prompt : undefined;
  openInForm(model, "edit", { prompt, images: await resultAsInput(job), mask: undefined, strength: undefined });
  if (needsMask) byId("paint").click();
}

async function vary(job) {
  const model = await findModel("edit", "strength", job.model);
  const images = await resultAsInput(job);
  const values = { prompt: job.prompt, images, strength: VARIATION_STRENGTH };
  openInForm(model, "edit", { ...values, mask: undefined, seed: undefined });
  byId("send").focus();
}

async function askAbout(job) {
  const model = await findModel("ask", "images", chatModel(), job.model);
  openInChat(model.id, [], [await resultFile(job, 0)]);
}

/** Returns the turns that an `ask` was given, each with its pictures: where parts or tags put them, or else first. */
async function turnsOf(job) {
  const { system, messages = [], prompt } = job.record.job;
  const pictures = ((await inputsOf(job, "images")) ?? []).map(({ file }) => file);
  const given = [...messages, ...(prompt === undefined ? [] : [{ role: "user", content: prompt }])];
  if (system && given[0].role !== "system") given.unshift({ role: "system", content: system });
  const hasPictures = pictures.length > 0;
  const turns = given.map(({ role, content }) => {
    const pieces = hasPictures ? textOf(content).split("<image>") : [textOf(content)];
    return { role, text: pieces.join(""), pictures: pictures.splice(0, pieces.length - 1) };
  });
  turns.find((turn) => turn.role === "user")?.pictures.push(...pictures);
  return turns;
}

async function reply(job) {
  const text = await (await resultFile(job, 0)).text();
  openInChat(job.model, [...(await turnsOf(job)), { role: "assistant", text, model: job.model }], []);
}

async function useAsVoice(job) {
  const model = await findModel("speak", "reference_audio", job.model);
  const values = { voice: undefined, reference_audio: await resultAsInput(job), reference_text: job.prompt };
  openInForm(model, "speak", { ...values, prompt: undefined });
}

async function decode(job) {
  openInForm(await findModel("decode", "tensors", job.model), "decode", { tensors: await resultAsInput(job) });
}

const USES = [
  { label: "Edit", kind: "png", task: "edit", action: edit },
  { label: "Vary", kind: "png", task: "edit", action: vary },
  { label: "Ask about it", kind: "png", task: "ask", action: askAbout },
  { label: "Reply", kind: "text", from: "ask", task: "ask", action: reply },
  { label: "Use as a voice", kind: "sound", task: "speak", action: useAsVoice },
  { label: "Decode", kind: "tensors", from: "encode", task: "decode", action: decode },
];

/**
 * Returns what the installed models can do with a job's result.
 * @param {import("../base/api.js").Job} job in full
 */
export function usesOf(job) {
  const fits = ({ kind, from = job.task }) => job.results?.[0]?.kind === kind && from === job.task;
  if (job.task === "speak" && job.prompt.length > MAX_VOICE_CHARACTERS) return [];
  return USES.filter((use) => fits(use) && modelsFor(use.task).length);
}
