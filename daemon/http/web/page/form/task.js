// The controls of one task's fields: where each goes, which are offered, and the job that they make.

import { byId, setText } from "../base/dom.js";
import { installed } from "../base/models.js";
import { BOOK_FIELDS, bookOfFields, fieldsOfBook } from "./book.js";
import { fieldControl, takesFiles } from "./fields.js";

// Fields that are not required, but are too often wanted to be folded away with the settings.
const PROMINENT = ["strength", "voice", "preset", "lora"];
const REFERENCE_FIELDS = ["reference_audio", "reference_text"];

/**
 * An input is what the job is about, such as a prompt or a file. A setting is folded away.
 * @type {Map<string, import("./fields.js").Control & {field: object, isInput: boolean, isSetting: boolean}>}
 */
export const controls = new Map();

const entries = (test) => [...controls].filter(([, control]) => test(control));

export const allValues = () => Object.fromEntries([...controls].map(([name, control]) => [name, control.read()]));

/** @param {Record<string, any>} values for some of the fields; undefined restores a default */
export function writeValues(values) {
  const book = controls.has("book") && "prompt" in values ? { book: bookOfFields(values) } : {};
  const replaced = book.book && { prompt: undefined, prose: undefined };
  for (const [name, value] of Object.entries({ ...values, ...book, ...replaced })) controls.get(name)?.write(value);
}

/** @param {string} name of a field of the task */
export const controlOf = (name) => controls.get(name) ?? (BOOK_FIELDS.includes(name) && controls.get("book"));

/** One control stands for all of a book's fields. */
function withBook({ prompt, ...others }) {
  const book = { type: "book", help: "EPUB, Markdown, HTML or plain text, in place of the prompt" };
  const rest = Object.entries(others).filter(([name]) => !BOOK_FIELDS.includes(name));
  return { prompt: { ...prompt, unless: "book" }, book, ...Object.fromEntries(rest) };
}

/**
 * @param {Record<string, import("../base/api.js").Field>} described
 * @param {string[]} voices the names of the saved ones
 */
export function showFields(described, voices) {
  const voice = { type: "choice", choices: voices, help: "one that `latent voices add` has saved" };
  const own = described.contents ? withBook(described) : described;
  const fields = { ...own, ...(described.reference_audio && voices.length && { voice }) };
  const companions = Object.values(fields).map((field) => takesFiles(field) && field.needs);
  controls.clear();
  for (const [name, field] of Object.entries(fields)) {
    const isInput = Boolean(field.required || takesFiles(field) || companions.includes(name) || name === "book");
    const control = { ...fieldControl(name, field), field, isInput, isSetting: !isInput && !PROMINENT.includes(name) };
    control.element.classList.toggle("large", Boolean(field.required));
    controls.set(name, control);
  }
  const elements = (test) => entries(test).map(([, control]) => control.element);
  const prominent = elements((control) => !control.isInput && !control.isSetting);
  byId("main-fields").replaceChildren(...elements((control) => control.isInput), ...prominent);
  byId("other-fields").replaceChildren(...elements((control) => control.isSetting));
}

/** Whether the model would take a value for the field, beside the others' values. */
function isOffered(name, { field, isInput }, values) {
  const hasValue = (other) => (values[other] ?? controls.get(other)?.field.default ?? "no") !== "no";
  if (field.type === "adapters") return installed.adapters.length > 0;
  if (field.type === "integer" && field.min === field.max) return false;
  if (values.voice && REFERENCE_FIELDS.includes(name)) return false;
  if (values.book && ["prompt", "prose"].includes(name)) return false;
  if (field.needs && !isInput && !hasValue(field.needs)) return false;
  if (field.applies_to && !hasValue(field.applies_to)) return false;
  return !entries((other) => other.field.replaces === name).some(([other]) => hasValue(other));
}

/** Hides the fields that would be refused or have no effect, and marks the settings that differ from the defaults. */
export function refreshFields() {
  const values = allValues();
  for (const [name, control] of controls) {
    control.follow?.(values);
    control.element.hidden = !isOffered(name, control, values);
    control.element.classList.toggle("changed", control.isSetting && values[name] !== undefined);
  }
  const settings = entries((control) => control.isSetting && !control.element.hidden);
  const changed = settings.filter(([name]) => values[name] !== undefined).length;
  byId("settings").hidden = !settings.length;
  setText(byId("changed"), changed ? `${changed} changed` : "");
}

/**
 * The values that the chosen preset stands for, or else those of `fallback`.
 * @param {string} [fallback]
 */
export function presetFields(fallback) {
  const control = controls.get("preset");
  return control?.field.presets[control.read() ?? control.field.default ?? fallback]?.fields ?? {};
}

/** The required fields that are still empty. */
export function missingFields() {
  const values = allValues();
  const isMissing = ([name, { field }]) => (values[name] ?? field.default ?? values[field.unless]) === undefined;
  return entries((control) => control.field.required).filter(isMissing);
}

/**
 * The offered fields as members of a request.
 * @param {(file: File) => Promise<string>} upload
 */
export async function readJob(upload) {
  const offered = entries((control) => !control.element.hidden);
  const valueOf = ([name, { field, read }]) => [name, read() ?? (name in presetFields() ? field.default : undefined)];
  const { book, ...values } = Object.fromEntries(offered.map(valueOf));
  const job = { files: {}, ...values, ...(book && (await fieldsOfBook(book))) };
  const withFiles = offered.filter(([, { field }]) => takesFiles(field)).map(([name]) => name);
  for (const name of [...withFiles, ...(book ? ["cover"] : [])].filter((each) => job[each])) {
    for (const [place, { file, digest }] of job[name].entries())
      job.files[`${name}.${place}`] = file ? await upload(file) : digest;
    job[name] = job[name].map((item) => item.name);
  }
  return job;
}
