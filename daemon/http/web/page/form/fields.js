// A control for each type of field. The daemon checks the values, so they are sent as they were typed.

import { make, withCode } from "../base/dom.js";
import { adapterPicker } from "./adapters.js";
import { bookPicker } from "./book.js";
import { maskEditor } from "./brush.js";
import { filePicker } from "./files.js";
import { turnEditor } from "./turns.js";
import { joinFacts, title, formatValue } from "../base/words.js";

/**
 * @typedef {object} Control
 * @property {HTMLElement} element
 * @property {() => any} read the value, or undefined while it is the default
 * @property {(value: any) => void} write undefined restores the default
 * @property {string} [label] in place of the field's name
 * @property {string} [help] in place of the field's own
 * @property {(files: File[]) => void} [add]
 * @property {(values: Record<string, any>) => void} [follow] is given the other fields' values as they change
 */

const LONGEST_DEFAULT = 24;

/** @param {import("../base/api.js").Field} field */
export const takesFiles = (field) => ["pictures", "sound", "tensors"].includes(field.type);

function range({ type, min = 0, max, multiple, names }) {
  const span = `${min} to ${max}`;
  return {
    integer: multiple > 1 ? `${span} by ${multiple}` : span,
    number: span,
    label: names ? `a name, or ${span}` : span,
    ascending: `ascending, ${span}`,
    interval: `low, high; ${span}`,
  }[type];
}

function input(field, attributes) {
  const choices = field.type === "boolean" ? ["yes", "no"] : field.choices;
  if (choices) {
    const unset = field.default === undefined && new Option("automatic", "");
    return make("select", attributes, unset, ...choices.map((choice) => new Option(choice)));
  }
  if (field.type === "text") return make("textarea", { ...attributes, rows: 2, dir: "auto" });
  const placeholder = field.type === "seed" ? "random" : formatValue(field.default) || (!field.required && "automatic");
  const inputmode = (field.type === "seed" || (field.type === "integer" && field.min >= 0)) && "numeric";
  return make("input", { ...attributes, placeholder, inputmode, autocomplete: "off" });
}

function plainControl(field, attributes) {
  const fallback = formatValue(field.default);
  const box = input(field, { ...attributes, required: Boolean(field.required && !field.unless && !fallback) });
  // For a text field whose default is not empty, an empty text is a value of its own.
  const isUnset = () => box.value === fallback || (field.type !== "text" && !box.value.trim());
  const names = field.names?.map((name, number) => new Option(name, `${number}`));
  if (names) box.setAttribute("list", `${box.id}-names`);
  return {
    element: make("div", {}, box, names && make("datalist", { id: `${box.id}-names` }, ...names)),
    read: () => (isUnset() ? undefined : box.value),
    write: (value) => (box.value = value === undefined ? fallback : formatValue(value)),
  };
}

function helpOf({ help = "", presets }) {
  // The rest of a preset's help lists its values, which the form fills in.
  const wanted = presets ? help.split(";")[0] : help;
  return wanted.charAt(0).toUpperCase() + wanted.slice(1);
}

function makerOf(name, field) {
  if (takesFiles(field)) return name === "mask" ? maskEditor : filePicker;
  return { messages: turnEditor, adapters: adapterPicker, book: bookPicker }[field.type] ?? plainControl;
}

/**
 * Makes a field's control, with its label and its help.
 * @param {string} name
 * @param {import("../base/api.js").Field} field
 * @returns {Control}
 */
export function fieldControl(name, field) {
  const id = `field-${name}`;
  const control = makerOf(name, field)(field, { id, "aria-describedby": `${id}-hint` });
  const fallback = formatValue(field.default);
  const facts = joinFacts(range(field), fallback && fallback.length <= LONGEST_DEFAULT && `default ${fallback}`);
  const help = control.help ?? helpOf(field);
  control.write(undefined);
  const element = make(
    "div",
    { class: "field", "data-type": field.type },
    make("label", { for: id }, control.label ?? title(name)),
    control.element,
    make("p", { class: "hint", id: `${id}-hint` }, ...withCode(help), make("span", { class: "facts" }, facts)),
  );
  return { ...control, element };
}
