// What a job made, as elements.

import { request, urlOf } from "./api.js";
import { make } from "./dom.js";
import { caption } from "./words.js";

// A thumbnail costs the daemon a process, so a small file is shown at full size.
const THUMBNAIL_FROM_BYTES = 600_000;
const EXCERPT_CHARACTERS = 600;

function picture(result, alt, isSmall) {
  const src = urlOf(result) + (isSmall && result.size > THUMBNAIL_FROM_BYTES ? "&size=256x256" : "");
  return make("img", { src, alt, loading: isSmall && "lazy" });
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

/**
 * @param {import("./api.js").Job} job a job that has ended
 * @param {boolean} isSmall for the gallery
 * @returns {HTMLElement[]}
 */
export function output(job, isSmall) {
  if (job.state !== "done") {
    const heading = make("strong", {}, job.state === "failed" ? "Failed" : "Cancelled");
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
      return [make("div", { class: "sound" }, player)];
    }
    case "tensors": {
      const score = job.token_count ? `Logprob ${job.logprob_sum.toFixed(4)} over ${job.token_count} tokens. ` : "";
      const file = make("i", {}, `A safetensors file of ${Math.ceil(first.size / 1024)} KB.`);
      return [make("div", { class: "prose" }, score, file)];
    }
    case "page":
      return [prose(first, (text) => withPictures(text, others, isSmall))];
    default:
      return first ? [prose(first, plain)] : [];
  }
}

/**
 * Saves each of a job's results.
 * @param {import("./api.js").Job} job
 */
export async function download(job) {
  for (const [place, result] of job.results.entries()) {
    const extension = { png: "png", sound: "wav", tensors: "safetensors" }[result.kind] ?? "txt";
    // A link cannot carry the key that a text or a tensor needs.
    const needsKey = !["png", "sound"].includes(result.kind);
    const href = needsKey ? URL.createObjectURL(await (await request(urlOf(result))).blob()) : urlOf(result);
    make("a", { href, download: `${job.task}-${job.id}${place ? `.${place}` : ""}.${extension}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
