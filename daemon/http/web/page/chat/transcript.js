// A conversation's turns, as elements.

import { actionButton, byId, copy, liveList, make, pictureOf } from "../base/dom.js";
import { markdown } from "../base/markdown.js";
import { joinFacts } from "../base/words.js";

const NEAR_THE_END_PIXELS = 80;

const alert = byId("chat-error");
const scroller = byId("transcript-scroller");

function question({ role, text, pictures = [] }) {
  const attached = make("div", { class: "attached" }, ...pictures.map((file) => pictureOf(file, file.name)));
  const words = make("p", { class: "verbatim", dir: "auto" }, text);
  return { element: make("li", { class: `turn ${role}` }, pictures.length && attached, text && words) };
}

function reply(turn, regenerate) {
  const body = make("div");
  const facts = make("span", { class: "hint" });
  const footer = make(
    "footer",
    {},
    facts,
    actionButton(alert, "Copy", () => copy(turn.text), "quiet"),
    make("button", { type: "button", class: "quiet regenerate", onclick: regenerate }, "Regenerate"),
  );
  let shownText = "";
  const update = () => {
    if (turn.text !== shownText) body.replaceChildren(markdown((shownText = turn.text)));
    facts.textContent = joinFacts(turn.model, turn.note);
  };
  return { element: make("li", { class: "turn assistant" }, body, footer), update };
}

/**
 * Returns the function that shows turns. It follows a growing answer, unless the reader has scrolled away from it.
 * @param {() => void} regenerate
 * @returns {(turns: import("./conversations.js").Turn[], goesToEnd: boolean) => void}
 */
export function transcript(regenerate) {
  const create = (turn) => (turn.role === "assistant" ? reply(turn, regenerate) : question(turn));
  const showTurns = liveList(byId("transcript"), (turn) => turn, create);
  const goToEnd = () => (scroller.scrollTop = scroller.scrollHeight);
  scroller.addEventListener("load", goToEnd, true); // a picture takes its room only now
  return (turns, goesToEnd) => {
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_THE_END_PIXELS;
    showTurns(turns);
    byId("chat-empty").hidden = turns.length > 0;
    if (goesToEnd || isAtEnd) goToEnd();
  };
}
