// Choosing among the installed adapters, each with its strength.

import { make } from "../base/dom.js";
import { installed } from "../base/models.js";

function row(name) {
  const tick = make("input", { type: "checkbox" });
  const label = `Strength of ${name}`;
  const strength = make("input", { type: "number", step: "any", placeholder: "1", "aria-label": label });
  const isNamed = (text) => text === name || text.startsWith(`${name}:`);
  return {
    element: make("li", {}, make("label", {}, tick, name), strength),
    read: () => (tick.checked ? [strength.value ? `${name}:${strength.value}` : name] : []),
    write(texts) {
      tick.checked = texts.some(isNamed);
      strength.value = texts.find(isNamed)?.slice(name.length + 1) ?? "";
    },
  };
}

/**
 * @param {import("../base/api.js").Field} field
 * @param {Record<string, string>} attributes
 * @returns {import("./fields.js").Control}
 */
export function adapterPicker(field, attributes) {
  const rows = installed.adapters.map(row);
  const list = make("ul", { ...attributes, class: "adapters", "aria-label": "Adapters" });
  list.append(...rows.map((each) => each.element));
  return {
    label: "Adapters",
    help: "Each must have been trained on this model. The number is its strength.",
    element: list,
    read() {
      const texts = rows.flatMap((each) => each.read());
      return texts.length ? texts : undefined;
    },
    write: (value = []) => rows.forEach((each) => each.write([value].flat())),
  };
}
