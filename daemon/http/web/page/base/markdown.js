// Markdown as elements. Only marked's lexer is used, so no text is ever parsed as HTML, and no picture is loaded.

/* global marked */

import { make } from "./dom.js";

// The lexer takes quadratic time over some texts.
const MAX_CHARACTERS = 50_000;
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const ENTITY = /&#?\w+;/g;
const TAGS = { paragraph: "p", blockquote: "blockquote", strong: "strong", em: "em", del: "del", br: "br", hr: "hr" };

const decodeEntity = (entity) => new DOMParser().parseFromString(`<p>${entity}`, "text/html").body.textContent;
const decode = (text) => text.replace(ENTITY, decodeEntity);

const render = (tokens = []) => tokens.flatMap(nodesOf);

function codeSpan({ raw }) {
  const fence = raw.match(/^`+/)[0].length;
  return make("code", {}, raw.slice(fence, -fence).replace(/^ (.+) $/s, "$1"));
}

function link(token) {
  const href = decode(token.href);
  if (!SAFE_LINK.test(href)) return token.raw;
  const label = token.type === "image" ? [decode(token.text) || href] : render(token.tokens);
  return make("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...label);
}

function list({ ordered, start, items }) {
  const item = ({ task, checked, tokens }) => make("li", {}, task && (checked ? "☑ " : "☐ "), ...render(tokens));
  return make(ordered ? "ol" : "ul", { start: ordered && start }, ...items.map(item));
}

function table({ header, rows, align }) {
  const row = (tag, cells) =>
    make("tr", {}, ...cells.map((cell, column) => make(tag, { "data-align": align[column] }, ...render(cell.tokens))));
  return make("table", {}, row("th", header), ...rows.map((cells) => row("td", cells)));
}

function nodesOf(token) {
  if (TAGS[token.type]) return make(TAGS[token.type], {}, ...render(token.tokens));
  switch (token.type) {
    case "space":
    case "def":
      return [];
    case "text":
      return token.tokens ? render(token.tokens) : decode(token.raw);
    case "escape":
      return token.raw.slice(1);
    case "heading":
      return make(`h${Math.min(6, token.depth + 2)}`, {}, ...render(token.tokens));
    case "code":
      return make("pre", { tabindex: 0 }, make("code", {}, token.text));
    case "codespan":
      return codeSpan(token);
    case "link":
    case "image":
      return link(token);
    case "list":
      return list(token);
    case "table":
      return table(token);
    default:
      return make("span", { class: "verbatim" }, token.raw);
  }
}

/**
 * @param {string} text
 * @returns {HTMLElement}
 */
export function markdown(text) {
  const box = (nodes) => make("div", { class: "markdown", dir: "auto" }, ...nodes);
  try {
    if (text.length <= MAX_CHARACTERS) return box(render(marked.lexer(text, { gfm: true, breaks: true })));
  } catch {
    // Deep nesting overflows the stack, and the text is then shown as it is.
  }
  return box([make("p", { class: "verbatim" }, text)]);
}
