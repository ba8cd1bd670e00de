// Choosing or dropping pictures, sounds and tensors. They are uploaded with the job, as an unused upload expires.

import { announce, make, pictureOf, reportInput } from "../base/dom.js";

/** @typedef {{name: string, file?: File, digest?: string}} Chosen with a digest if it is an earlier job's file */

export const PICTURE_TYPES = "image/png,image/jpeg,image/webp,image/avif,image/gif,image/bmp,image/tiff,.heic,.heif";

/** @param {File} file */
export const chosenOf = (file) => ({ name: file.name, file });

/**
 * Returns the type of field that takes the file. Browsers give HEIC files no type. The daemon says why it does not read
 * some of the books' formats.
 * @param {File} file
 */
export function fieldTypeOf({ name, type }) {
  if (type.startsWith("image/") || /\.hei[cf]$/i.test(name)) return "pictures";
  if (/\.(epub|md|markdown|x?html?|txt|pdf|mobi|azw3?|docx?)$/i.test(name)) return "contents";
  return name.endsWith(".safetensors") ? "tensors" : /^(audio|video)\//.test(type) && "sound";
}

/**
 * @param {HTMLInputElement} picker
 * @param {string} what it takes, such as "a sound"
 * @param {(files: File[]) => void} add
 */
export function dropZone(picker, what, add) {
  picker.addEventListener("change", () => {
    add([...picker.files]);
    picker.value = "";
  });
  const zone = make(
    "div",
    {
      class: "drop",
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
      ondrop: (event) => {
        event.preventDefault();
        zone.classList.remove("over");
        add([...event.dataTransfer.files]);
      },
    },
    picker,
    make("span", { "aria-hidden": "true" }, make("b", {}, `Choose ${what}`), ", drop or paste"),
  );
  return zone;
}

/**
 * @param {import("../base/api.js").Field} field
 * @param {Record<string, string>} attributes
 * @returns {import("./fields.js").Control} whose value is a list of Chosen
 */
export function filePicker(field, attributes) {
  const multiple = field.max_count > 1;
  const { accept, what } = {
    pictures: { accept: PICTURE_TYPES, what: multiple ? "pictures" : "a picture" },
    sound: { accept: "audio/*,.m4a,.mp4,.webm", what: "a sound" },
    tensors: { accept: ".safetensors", what: "a safetensors file" },
  }[field.type];
  const picker = make("input", { ...attributes, type: "file", accept, multiple });
  const list = make("ul", { class: "files" });
  let chosen = [];

  function row(item) {
    const onclick = () => {
      write(chosen.filter((other) => other !== item));
      picker.focus();
      reportInput(list);
    };
    return make(
      "li",
      {},
      field.type === "pictures" && item.file && pictureOf(item.file),
      make("span", {}, item.name),
      make("button", { type: "button", class: "quiet", "aria-label": `Remove ${item.name}`, onclick }, "Remove"),
    );
  }

  function write(items = []) {
    chosen = items.slice(0, field.max_count);
    list.replaceChildren(...chosen.map(row));
  }

  function add(files) {
    const items = files.map(chosenOf);
    if (!items.length) return;
    write(multiple ? [...chosen, ...items] : items);
    reportInput(list);
    announce(`Chosen: ${chosen.map((item) => item.name).join(", ")}`);
  }

  const zone = dropZone(picker, what, add);
  return { element: make("div", {}, zone, list), read: () => (chosen.length ? chosen : undefined), write, add };
}
