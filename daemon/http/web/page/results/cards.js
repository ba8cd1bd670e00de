// A job or a batch, as a card of the gallery.

import { linkTo } from "../base/address.js";
import { make, setText } from "../base/dom.js";
import { caption, counted, duration, joinFacts } from "../base/words.js";
import { isBatch, readJobs, totalOf } from "./listing.js";
import { output } from "./output.js";
import { selectionBox } from "./selection.js";

const JOBS_ON_A_BATCH = 4;

function face(job) {
  // A player can be used on its card, but a link in an excerpt cannot.
  return make("div", { class: "face", inert: job.results?.[0]?.kind !== "sound" }, ...output(job, true));
}

function frame(item, picture, words, facts) {
  const link = linkTo(isBatch(item.id) ? { batch: item.id } : { job: item.id });
  return make(
    "li",
    { class: "card", "data-id": item.id },
    picture,
    make("a", { ...link, class: "open" }, make("span", { class: "caption", dir: "auto" }, words)),
    make("p", { class: "hint" }, facts),
    selectionBox(item.id),
  );
}

function jobCard(job) {
  const facts = joinFacts(`#${job.id}`, job.model, job.seconds && duration(job.seconds));
  return { element: frame(job, face(job), caption(job), facts) };
}

function batchCard(batch) {
  const mosaic = make("div", { class: "face mosaic", inert: true });
  const element = frame(batch, mosaic, batch.label ?? `Batch ${batch.id}`, batch.id);
  let shown = null;
  async function refresh() {
    const query = { batch: batch.id, state: "done,failed", order: "oldest" };
    const { jobs, counts, label, sweep } = await readJobs(query, JOBS_ON_A_BATCH);
    const ids = jobs.map((job) => job.id).join();
    if (ids !== shown) mosaic.replaceChildren(...jobs.map((job) => make("div", {}, ...output(job, true))));
    shown = ids;
    const total = totalOf(counts);
    const progress = counts.done < total ? `${counts.done.toLocaleString("en")} of ` : "";
    setText(element.querySelector(".caption"), label ?? (jobs[0] ? caption(jobs[0]) : `Batch ${batch.id}`));
    const kind = counts.failed ? `${counts.failed} failed` : sweep && "sweep";
    setText(element.querySelector(".hint"), joinFacts(batch.id, progress + counted(total, "job"), kind));
    return counts.done < total;
  }
  let mayChange = true;
  const update = async () => {
    if (!mayChange) return;
    mayChange = false;
    mayChange = await refresh().catch(() => true);
  };
  return { element, update };
}

/** @param {{id: number | string}} item a job or a batch */
export const card = (item) => (isBatch(item.id) ? batchCard(item) : jobCard(item));

/** @param {{id: number | string}} item its card is made anew when this changes */
export const keyOfCard = (item) => (isBatch(item.id) ? item.id : `${item.id} ${item.state} ${item.ended_at}`);
