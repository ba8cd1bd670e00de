// The form for a new job: its model and task, what it remembers, and sending it.

import { go } from "../base/address.js";
import { json, submit, upload } from "../base/api.js";
import { attempt, byId, confirmAction, fillMenu, make, setText, withCode } from "../base/dom.js";
import { fetchModel, findModel, installed, modelsFor } from "../base/models.js";
import { load, save } from "../base/storage.js";
import { title } from "../base/words.js";
import { MAX_TYPED_CHARACTERS } from "./book.js";
import { updateEstimate } from "./estimate.js";
import { takesFiles } from "./fields.js";
import { fieldTypeOf } from "./files.js";
import {
  controlOf,
  controls,
  missingFields,
  presetFields,
  readJob,
  refreshFields,
  showFields,
  writeValues,
} from "./task.js";

/** As placeOf gives it. */
const BOOK_KEY = "book book";

const form = byId("form");
const menu = byId("model");
const alert = byId("form-error");

/** Inputs outlast a change of task or model, and each model's task has settings of its own. */
const draft = { model: null, task: null, count: "1", inputs: {}, settings: {}, ...(await load("form")) };
/** Files are saved apart, so that typing does not write them again. What is typed about a book is in `draft`. */
const draftFiles = (await load("form files")) ?? {};
if (draftFiles[BOOK_KEY]) Object.assign(draftFiles[BOOK_KEY], draft.bookEdits);

let model = null;
let voices = [];
/** Settles once the form shows the menu's model, or why it cannot. */
let modelIsShown = Promise.resolve();

/** Returns the object that remembers a field's value, and its key there. */
function placeOf(name, { field, isInput }) {
  if (isInput) return [takesFiles(field) || field.type === "book" ? draftFiles : draft.inputs, `${name} ${field.type}`];
  return [(draft.settings[`${draft.model} ${draft.task}`] ??= {}), name];
}

function remember() {
  let hasNewFiles = false;
  for (const [name, control] of controls) {
    const [values, key] = placeOf(name, control);
    const value = control.read();
    if (key === BOOK_KEY) hasNewFiles ||= values[key]?.text !== value?.text || values[key]?.cover !== value?.cover;
    else hasNewFiles ||= values === draftFiles && values[key] !== value;
    values[key] = value;
  }
  const { title: bookTitle, author, chapters } = draftFiles[BOOK_KEY] ?? {};
  draft.bookEdits = { title: bookTitle, author, chapters };
  draft.count = byId("count").value;
  save("form", draft);
  if (hasNewFiles) save("form files", draftFiles);
}

async function makeJob(uploadFile) {
  const count = byId("count").valueAsNumber;
  return { model: model.id, task: draft.task, ...(count > 1 && { count }), ...(await readJob(uploadFile)) };
}

/** The cost is worth knowing before the prompt is written, so a word stands in for a text that is missing. */
async function makeJobToEstimate(uploadFile) {
  const missing = missingFields();
  if (!model || missing.some(([, { field }]) => field.type !== "text")) return null;
  return { ...(await makeJob(uploadFile)), ...Object.fromEntries(missing.map(([name]) => [name, "text"])) };
}

function onChange() {
  refreshFields();
  if (model) remember();
  updateEstimate(makeJobToEstimate);
}

function showTask(name) {
  const { help, fields = {} } = model?.description.tasks[name] ?? {};
  if (model) Object.assign(draft, { model: model.id, task: name });
  showFields(fields, voices);
  for (const [field, control] of controls) {
    const [values, key] = placeOf(field, control);
    control.write(values[key]);
  }
  for (const radio of byId("tasks").querySelectorAll("input")) radio.checked = radio.value === name;
  setText(byId("task-help"), help);
  setText(byId("send"), name ? title(name) : "Run");
  setText(alert);
  onChange();
}

function showModel(entry, wantedTask) {
  model = entry;
  const names = Object.keys(entry?.description.tasks ?? {});
  const radio = (value) => make("label", {}, make("input", { type: "radio", name: "task", value }), title(value));
  byId("tasks").replaceChildren(...names.map(radio));
  byId("note").replaceChildren(...withCode(entry?.note));
  showTask(names.includes(wantedTask) ? wantedTask : names[0]);
}

async function fetchAndShowModel(id) {
  const onHashing = (news) => {
    if (id !== menu.value) return;
    if (model) showModel(null); // what is set in another model's fields would not be sent
    setText(byId("note"), news);
  };
  const outcome = await fetchModel(id, onHashing).catch((error) => error);
  if (id !== menu.value) return;
  showModel(outcome instanceof Error ? null : outcome, draft.task);
  setText(alert, outcome.message);
}

const chooseModel = () => (modelIsShown = fetchAndShowModel(menu.value));

function markInvalidField(error) {
  const name = error.param;
  if (controls.has(name)) {
    byId("settings").open ||= controls.get(name).isSetting;
    byId(`field-${name}`).setAttribute("aria-invalid", "true");
    byId(`field-${name}`).focus();
  }
  throw error;
}

async function send() {
  if (model?.id !== menu.value) await chooseModel();
  if (!model) return;
  const job = await makeJob(upload);
  const id = await submit(job).catch(markInvalidField);
  confirmAction(`Queued as ${job.count ? "batch" : "job"} ${id}.`);
}

/** Lists the models, and leaves the form as it is if its model is still among them. */
export async function showModels() {
  const { defaults } = installed;
  fillMenu(menu, modelsFor(), menu.value, draft.model, defaults.imagine, ...Object.values(defaults));
  if (!menu.value) throw new Error("No model is installed. `latent pull` fetches one.");
  const listed = modelsFor("speak").length ? (await json("v1/audio/voices")).voices : [];
  voices = listed.map((voice) => voice.id).filter((name) => name !== "default");
  if (menu.value !== model?.id) await chooseModel();
}

/**
 * Brings the form into view with a model, a task and some values.
 * @param {object} entry the model, with its description
 * @param {string} task
 * @param {Record<string, any>} values undefined restores a default, and a field that is left out stays as it was
 */
export function openInForm(entry, task, values) {
  fillMenu(menu, [...new Set([...modelsFor(), entry.id])], entry.id);
  showModel(entry, task);
  writeValues(values);
  onChange();
  go({ job: null, view: null });
  const boxes = [...byId("main-fields").querySelectorAll("textarea, input")];
  (boxes.find((box) => !box.closest("[hidden]")) ?? menu).focus();
}

/**
 * Gives files to the first field that takes their type: in this task, or else in another of the model's. A book also
 * brings up a model that speaks.
 * @param {File[]} files
 */
export async function addToForm(files) {
  await modelIsShown;
  const type = fieldTypeOf(files[0]);
  if (type === "contents" && !model?.description.tasks.speak && modelsFor("speak").length)
    await attempt(alert, async () => openInForm(await findModel("speak", "contents"), "speak", {}));
  const tasks = model?.description.tasks ?? {};
  const fieldOf = (task) => Object.entries(tasks[task]?.fields ?? {}).find(([, field]) => field.type === type)?.[0];
  const task = [draft.task, ...Object.keys(tasks)].find(fieldOf);
  if (!task) return setText(alert, `${menu.value} has no task that takes a file such as ${files[0].name}.`);
  if (task !== draft.task) showTask(task);
  return controlOf(fieldOf(task)).add(files.filter((file) => fieldTypeOf(file) === type));
}

byId("count").value = draft.count;
menu.addEventListener("change", chooseModel);
byId("tasks").addEventListener("change", (event) => showTask(event.target.value));
byId("settings").addEventListener("toggle", ({ target }) => {
  const isByHand = target.firstElementChild === document.activeElement;
  if (target.open && isByHand) target.querySelector(".field:not([hidden])")?.scrollIntoView({ block: "nearest" });
});
byId("reset-settings").addEventListener("click", () => {
  for (const [name, { isSetting, write }] of controls) if (isSetting || name === "preset") write(undefined);
  onChange();
});
form.addEventListener("input", onChange);
form.addEventListener("change", ({ target }) => {
  if (target.id === "field-preset") writeValues(presetFields("best"));
  onChange();
});
form.addEventListener("paste", (event) => {
  const text = event.clipboardData.getData("text/plain");
  if (event.target.id !== "field-prompt" || !controls.has("book") || text.length <= MAX_TYPED_CHARACTERS) return;
  event.preventDefault();
  const { value, selectionStart, selectionEnd } = event.target;
  addToForm([new File([value.slice(0, selectionStart), text, value.slice(selectionEnd)], "Pasted text.txt")]);
});
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  form.requestSubmit();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const box of form.querySelectorAll("[aria-invalid]")) box.removeAttribute("aria-invalid");
  attempt(alert, send);
});
