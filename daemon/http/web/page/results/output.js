// What a job made, as elements.

import { blobAt, request, urlOf } from "../base/api.js";
import { make, pictureOf } from "../base/dom.js";
import { markdown } from "../base/markdown.js";
import { caption, counted, size, title } from "../base/words.js";

// A thumbnail costs the daemon a process, so a small file is shown at full size.
const THUMBNAIL_FROM_BYTES = 600_000;
const EXCERPT_CHARACTERS = 600;

function picture(result, alt, isSmall) {
  const src = urlOf(result) + (isSmall && result.size > THUMBNAIL_FROM_BYTES ? "&size=256x256" : "");
  return make("img", { src, alt, loading: isSmall && "lazy" });
}

/**
 * A book's cover. Only a request can carry the key that it needs.
 * @param {import("../base/api.js").Job} job
 */
export function cover(job) {
  const element = make("div", { class: "cover" });
  const show = (blob) => element.append(pictureOf(blob));
  blobAt(`v1/jobs/${job.id}/pictures/cover.0`).then(show, () => element.remove());
  return element;
}

function prose(result, parts) {
  const element = make("div", { class: "prose", dir: "auto" });
  request(urlOf(result))
    .then((response) => response.text())
    .then((text) => element.append(...(text ? parts(text) : [make("i", {}, "The answer is empty.")])))
    .catch((error) => element.append(make("i", {}, error.message)));
  return element;
}

function withPictures(text, pictures, isSmall) {
  return text.split("<image>").flatMap((part, place) => {
    if (place === 0) return [part];
    return [pictures[place - 1] ? picture(pictures[place - 1], `Picture ${place}`, isSmall) : "<image>", part];
  });
}

function figure(value, ...notes) {
  return make("div", { class: "figure" }, make("b", {}, value), ...notes.map((note) => make("span", {}, note)));
}

function tensors(job, result) {
  if (job.task !== "score" || !job.token_count) return figure(size(result.size), "of tensors");
  const perplexity = Math.exp(-job.logprob_sum / job.token_count);
  const digits = { maximumSignificantDigits: 4, notation: perplexity < 1e6 ? "standard" : "scientific" };
  return figure(
    job.logprob_sum.toFixed(job.logprob_sum > -100 ? 3 : 1).replace("-", "−"),
    "log-probability",
    `of ${counted(job.token_count, "token")}`,
    `perplexity ${perplexity.toLocaleString("en", digits)}`,
  );
}

/**
 * @param {import("../base/api.js").Job} job
 * @param {boolean} isSmall for the gallery
 * @returns {HTMLElement[]}
 */
export function output(job, isSmall) {
  if (job.state !== "done") {
    const heading = make("strong", {}, title(job.state));
    return [make("div", { class: `prose ${job.state}` }, heading, job.error)];
  }
  const [first, ...rest] = job.results ?? [];
  const others = rest.filter((result) => result.kind !== "tensors");
  const plain = (text) => [isSmall ? text.slice(0, EXCERPT_CHARACTERS) : text];
  switch (first?.kind) {
    case "png": {
      const thoughts = isSmall ? [] : others.map((thought) => prose(thought, plain));
      return [picture(first, isSmall ? "" : caption(job), isSmall), ...thoughts];
    }
    case "sound": {
      const preload = isSmall ? "none" : "metadata";
      const player = make("audio", { src: urlOf(first), controls: true, preload, "aria-label": `Job ${job.id}` });
      return [make("div", { class: "sound" }, job.has_cover && cover(job), player)];
    }
    case "tensors":
      return [tensors(job, first)];
    case "page":
      return [prose(first, (text) => withPictures(text, others, isSmall))];
    default:
      return first ? [prose(first, (text) => plain(text).map(markdown))] : [];
  }
}
