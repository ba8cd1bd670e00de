// Editing a conversation.

import { make, reportInput } from "../base/dom.js";
import { textOf } from "../base/words.js";

const ROLES = ["user", "assistant", "system"];

/**
 * @param {import("../base/api.js").Field} field
 * @param {Record<string, string>} attributes
 * @returns {import("./fields.js").Control}
 */
export function turnEditor(field, attributes) {
  const list = make("ol", { class: "turns" });
  const changed = () => reportInput(list);
  const turns = () =>
    [...list.children].map((row) => ({
      role: row.querySelector("select").value,
      content: row.querySelector("textarea").value,
    }));

  function row({ role, content }) {
    const onclick = () => {
      element.remove();
      add.focus();
      changed();
    };
    const speakers = (field.choices ?? ROLES).map((name) => make("option", { selected: name === role }, name));
    const element = make(
      "li",
      {},
      make("select", { "aria-label": "Speaker" }, ...speakers),
      make("button", { type: "button", class: "quiet", "aria-label": "Remove this turn", onclick }, "Remove"),
      make("textarea", { "aria-label": "What they say", rows: 2 }, textOf(content)),
    );
    return element;
  }

  const add = make("button", { ...attributes, type: "button", "aria-label": "Add a turn" }, "Add a turn");
  add.addEventListener("click", () => {
    list.append(row({ role: turns().at(-1)?.role === "user" ? "assistant" : "user" }));
    list.lastChild.querySelector("textarea").focus();
    changed();
  });
  return {
    element: make("div", {}, list, add),
    read: () => (list.children.length ? turns() : undefined),
    write: (value = []) => list.replaceChildren(...value.map(row)),
  };
}
