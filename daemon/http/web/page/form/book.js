// Choosing a book, which the daemon reads. Its text stays out of the page, where megabytes of it would slow typing.

import { readBook } from "../base/api.js";
import { announce, attempt, byId, make, pictureOf, reportInput, setText } from "../base/dom.js";
import { counted, joinFacts, size } from "../base/words.js";
import { PICTURE_TYPES, chosenOf, dropZone, fieldTypeOf } from "./files.js";

/**
 * @typedef {object} Book the fields that a book gives a job
 * @property {string} name of its file
 * @property {Blob} text the prompt
 * @property {boolean} [prose]
 * @property {string} [title]
 * @property {string} [author]
 * @property {import("./files.js").Chosen[]} [cover]
 * @property {{title: string, start: number}[]} [contents]
 * @property {string} [chapters] as 3-5
 */

/** The fields that have no control of their own beside the book's. */
export const BOOK_FIELDS = ["title", "author", "cover", "contents", "chapters"];
/** A longer text is handled as a book. */
export const MAX_TYPED_CHARACTERS = 20_000;

const BOOK_TYPES = ".epub,.md,.markdown,.html,.htm,.xhtml,.txt";
const OPENING_BYTES = 600;

function coverOf({ name, data }) {
  const binary = atob(data);
  return [chosenOf(new File([new Uint8Array(binary.length).map((_, place) => binary.charCodeAt(place))], name))];
}

/** @returns {Promise<Book>} */
async function bookOfFile(file) {
  const { prompt, cover, title = file.name.replace(/\.\w+$/, ""), author, contents } = await readBook(file);
  const text = new Blob([prompt]);
  return { name: file.name, text, prose: true, title, author, cover: cover && coverOf(cover), contents };
}

/**
 * Returns the book that a job's fields hold, if they hold one.
 * @param {Record<string, any>} fields with a cover as its control would have it
 * @returns {Book | undefined}
 */
export function bookOfFields(fields) {
  const { prompt = "", prose, title, author, cover, contents, chapters } = fields;
  if (!BOOK_FIELDS.some((name) => fields[name]) && prompt.length <= MAX_TYPED_CHARACTERS) return undefined;
  return { name: title ?? "A long text", text: new Blob([prompt]), prose, title, author, cover, contents, chapters };
}

/** @param {Book} book */
export const fieldsOfBook = async ({ name, text, ...fields }) => ({ ...fields, prompt: await text.text() });

/**
 * Returns the first and the last chapter to speak, counting from 1.
 * @param {{contents?: object[], chapters?: string}} book
 */
export function chosenChapters({ contents = [], chapters = "1-" }) {
  const [first, last = first] = chapters.split("-");
  return [Number(first), Number(last) || contents.length];
}

const labelled = (text, box) => make("label", {}, make("span", {}, text), box);

/** Two menus, of which the one that was not changed gives way. */
function chapterMenus(book, change) {
  const menu = (id, chosen) => {
    const option = ({ title }, place) => new Option(`${place + 1}. ${title}`, place + 1, false, place + 1 === chosen);
    return make("select", { id, oninput }, ...book.contents.map(option));
  };
  function oninput({ target }) {
    if (first.selectedIndex > last.selectedIndex) first.value = last.value = target.value;
    const isAll = first.selectedIndex === 0 && last.selectedIndex === last.length - 1;
    change({ chapters: isAll ? undefined : `${first.value}-${last.value}` });
  }
  const [from, to] = chosenChapters(book);
  const [first, last] = [menu("book-first", from), menu("book-last", to)];
  return [labelled("From chapter", first), labelled("To chapter", last)];
}

async function openingOf(book) {
  const start = book.contents?.[chosenChapters(book)[0] - 1].start ?? 0;
  const bytes = await book.text.slice(start, start + OPENING_BYTES).arrayBuffer();
  return new TextDecoder().decode(bytes, { stream: true }); // which leaves out a character that was cut
}

/**
 * @param {import("../base/api.js").Field} field
 * @param {Record<string, string>} attributes
 * @returns {import("./fields.js").Control} whose value is a Book
 */
export function bookPicker(field, attributes) {
  const picker = make("input", { ...attributes, type: "file", accept: BOOK_TYPES });
  const zone = dropZone(picker, "a book", add);
  const details = make("div", { class: "book" });
  const opening = make("p", { class: "hint caption opening", dir: "auto" });
  const element = make("div", {}, zone, details);
  let book;

  async function showOpening() {
    const shown = book;
    const text = await openingOf(shown);
    if (shown === book) setText(opening, text);
  }

  function change(fields) {
    book = { ...book, ...fields };
    showOpening();
  }

  function textBox(name) {
    const oninput = ({ target }) => change({ [name]: target.value.trim() || undefined });
    return make("input", { id: `book-${name}`, value: book[name], dir: "auto", autocomplete: "off", oninput });
  }

  function coverPicker() {
    const onchange = ({ target }) => add(target.files);
    const box = make("input", { type: "file", accept: PICTURE_TYPES, "aria-label": "Choose the cover", onchange });
    const file = book.cover?.[0].file;
    return make("div", { class: "drop cover" }, box, file ? pictureOf(file) : make("b", {}, "Add a cover"));
  }

  function remove() {
    write(undefined);
    picker.focus();
    reportInput(element);
  }

  function write(value) {
    book = value;
    zone.hidden = Boolean(book);
    details.hidden = !book;
    if (!book) return details.replaceChildren();
    const count = book.contents?.length;
    const facts = joinFacts(book.name, count > 1 && counted(count, "chapter"), size(book.text.size));
    const button = make("button", { type: "button", class: "quiet", "aria-label": "Remove the book", onclick: remove });
    button.append("Remove");
    details.replaceChildren(
      make("header", {}, make("span", { class: "hint" }, facts), button),
      coverPicker(),
      make("div", { class: "names" }, labelled("Title", textBox("title")), labelled("Author", textBox("author"))),
      ...(count > 1 ? chapterMenus(book, change) : []),
      opening,
    );
    return showOpening();
  }

  async function take(file) {
    if (fieldTypeOf(file) !== "pictures") write(await bookOfFile(file));
    else if (book) write({ ...book, cover: [chosenOf(file)] });
    else throw new Error(`Choose a book first, and ${file.name} can be its cover.`);
    reportInput(element);
    announce(`Chosen: ${file.name}`);
  }

  async function add([file]) {
    if (!file) return;
    element.ariaBusy = true;
    await attempt(byId("form-error"), () => take(file));
    element.ariaBusy = false;
  }

  return { element, read: () => book, write, add };
}
