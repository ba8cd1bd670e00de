// The player of a book, finished or not: its chapters, and the sentence that is being heard.

import { make, setText } from "../base/dom.js";
import { clock } from "../base/words.js";
import { chosenChapters } from "../form/book.js";
import { cover } from "./output.js";
import { Playback } from "./playback.js";

/**
 * Whether a job's sound has timed segments, or is unfinished and may have.
 * @param {import("../base/api.js").Job} job in full
 */
export function hasSegments(job) {
  if (job.state === "done") return job.results.some((result) => result.kind === "segments");
  return job.task === "speak" && job.record.job.prose !== false;
}

function heading(job) {
  const names = make(
    "div",
    {},
    job.title && make("h3", { dir: "auto" }, job.title),
    job.author && make("p", { dir: "auto" }, job.author),
  );
  return (job.title || job.author || job.has_cover) && make("header", {}, job.has_cover && cover(job), names);
}

function chapterList(fields, playback) {
  const [first, last] = chosenChapters(fields);
  const starts = new Map();
  const rows = (fields.contents ?? []).slice(first - 1, last).map(({ title }, place) => {
    const number = first + place;
    const onclick = () => {
      playback.seek(starts.get(number));
      playback.play();
    };
    const name = make("span", { dir: "auto" }, title || `Chapter ${number}`);
    return make("button", { type: "button", class: "quiet", disabled: true, onclick }, name, make("time"));
  });
  const items = rows.map((row) => make("li", {}, row));
  const element = make("ol", { class: "chapters", "aria-label": "Chapters", hidden: rows.length < 2 }, ...items);
  let current;
  let listed = 0;
  function update() {
    if (listed !== playback.segments.length) {
      listed = playback.segments.length;
      starts.clear();
      for (const { chapter, start } of playback.segments) if (!starts.has(chapter)) starts.set(chapter, start);
      rows.forEach((row, place) => {
        row.disabled = !starts.has(first + place);
        setText(row.lastChild, row.disabled ? "" : clock(starts.get(first + place)));
      });
    }
    const heard = rows[playback.segment?.chapter - first];
    if (heard === current) return;
    current?.removeAttribute("aria-current");
    (current = heard)?.setAttribute("aria-current", "true");
  }
  return { element, update };
}

function transport(playback) {
  const onclick = () => (playback.isPlaying ? playback.pause() : playback.play());
  const button = make("button", { id: "play", type: "button", class: "primary", onclick });
  const slider = make("input", { id: "position", type: "range", min: 0, step: "any", "aria-label": "Position" });
  const times = make("span", { class: "hint" });
  let isDragged = false;
  slider.addEventListener("input", () => {
    isDragged = true;
    update();
  });
  slider.addEventListener("change", () => {
    isDragged = false;
    playback.seek(slider.valueAsNumber);
  });
  slider.addEventListener("pointerup", () => setTimeout(() => (isDragged = false)));
  function update() {
    slider.max = playback.length;
    if (!isDragged) slider.value = playback.time;
    slider.ariaValueText = clock(slider.valueAsNumber);
    setText(times, `${clock(slider.valueAsNumber)} / ${clock(playback.length)}`);
    setText(button, playback.isPlaying ? "Pause" : "Play");
  }
  return { element: make("div", { class: "transport" }, button, slider, times), update };
}

function activity({ error, isComplete, isPlaying, isAtEnd, length }) {
  if (error) return error.message;
  if (isComplete) return "";
  if (!length) return "Waiting for the first sentence.";
  return isPlaying && isAtEnd ? "Waiting for the next sentence." : "More is being spoken.";
}

/**
 * @param {import("../base/api.js").Job} job in full
 * @returns {{element: HTMLElement, playback: Playback}} close the playback once the element has gone
 */
export function player(job) {
  const playback = new Playback(job.id);
  const parts = [transport(playback), chapterList(job.record.job, playback)];
  const sentence = make("p", { class: "sentence", dir: "auto" });
  const status = make("p", { class: "hint activity" });
  const [controls, chapters] = parts.map((part) => part.element);
  const element = make("div", { class: "player" }, heading(job), sentence, controls, status, chapters, playback.audio);
  function update() {
    for (const part of parts) part.update();
    setText(sentence, playback.segment?.text);
    setText(status, job.state === "done" ? playback.error?.message : activity(playback));
    sentence.hidden = controls.hidden = playback.isComplete && !playback.length;
  }
  playback.addEventListener("change", update);
  update();
  return { element, playback };
}
