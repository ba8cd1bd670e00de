// The results that the address asks for, a page at a time: all of them, a search, the batches, or one batch.

import { address, go, linkTo, onAddress } from "../base/address.js";
import { announce, byId, liveList, make, setText, setVariables } from "../base/dom.js";
import { installed, modelsFor } from "../base/models.js";
import { caption, counted, joinFacts, title } from "../base/words.js";
import { card, keyOfCard } from "./cards.js";
import { isBatch, readBatches, readJobs, totalOf } from "./listing.js";
import { clearSelection } from "./selection.js";
import { columnCount, headingCell, sweepCells } from "./sweep.js";

const PAGE = 24;
const MAX_SWEEP_PAGE = 1000;
const TYPING_MS = 150;
// After reading a page, so many times as long passes before endings make it be read again.
const REST_FACTOR = 3;
const MAX_REST_MS = 5000;
const STATES = { "": "done,failed", failed: "failed", cancelled: "cancelled" };
const EMPTY = {
  "": ["No results yet", "Pictures, answers and sounds collect here, each with the settings that made it."],
  batches: ["No batches", "Several samples make one, and so does a sweep."],
  failed: ["No failures", "A job that fails is kept here with its reason."],
  cancelled: ["No cancelled jobs", "One that is cancelled can go on later from where it stopped."],
  search: ["Nothing matches", "A search looks for every word in prompts, messages and the labels of batches."],
};

const alert = byId("gallery-error");
const list = byId("gallery");
const radios = [...byId("filters").querySelectorAll("input")];
const filterBoxes = { search: byId("search"), task: byId("filter-task"), model: byId("filter-model") };

let view = null;
/** The cursor of each page up to this one, but for the first. */
let cursors = [];
let page = { items: [], after: null };
let reading = new AbortController();
let lastCounts = "";
let isRefreshing = false;
let isStale = false;

const isSearch = () => Boolean(view.search || view.task || view.model);

async function readBatch(after, signal) {
  const query = { batch: view.batch, order: "oldest", after };
  const { sweep, sample_count: samples } = await readJobs(query, 1, signal);
  // A page of a sweep holds whole lines of its grid.
  const line = sweep ? columnCount(sweep) * samples : 1;
  const limit = sweep ? Math.min(MAX_SWEEP_PAGE, line * Math.ceil((4 * PAGE) / line)) : PAGE;
  const batch = await readJobs(query, limit + 1, signal);
  const jobs = batch.jobs.slice(0, limit);
  const items = sweep && jobs.length ? sweepCells({ ...batch, jobs }) : jobs;
  return { items, batch, after: batch.jobs.length > limit && jobs.at(-1).id };
}

async function readPage(after, signal) {
  if (view.batch) return readBatch(after, signal);
  if (view.show === "batches") {
    const { batches, after: next } = await readBatches(after, PAGE, signal);
    return { items: batches, after: next };
  }
  // A card for a batch stands for all of its jobs, so it is not shown where only some of them match.
  const groups = !view.show && !isSearch();
  const { search, task, model } = view;
  const query = { state: STATES[view.show], search, task, model, one_per_batch: groups, after };
  const { jobs, after: next } = await readJobs(query, PAGE, signal);
  return { items: jobs.map((job) => (groups && job.batch ? { id: job.batch } : job)), after: next };
}

const showItems = liveList(
  list,
  (item) => item.key ?? keyOfCard(item),
  (item) => (item.key ? headingCell(item) : card(item)),
);

function showPage() {
  const { items, after, batch } = page;
  list.classList.toggle("sweep", Boolean(batch?.sweep));
  if (batch?.sweep) setVariables(list, { columns: columnCount(batch.sweep) });
  showItems(items);
  const swept = batch?.sweep && `sweep of ${Object.keys(batch.sweep).join(", ")}`;
  const name = batch?.label ?? (batch?.jobs[0] && caption(batch.jobs[0]));
  setText(byId("batch-title"), joinFacts(view.batch, name));
  const progress = batch && `${batch.counts.done} of ${counted(totalOf(batch.counts), "job")} done`;
  setText(byId("batch-facts"), joinFacts(progress, swept));
  const [heading, advice] = EMPTY[isSearch() && view.show !== "batches" ? "search" : view.show];
  byId("gallery-empty").hidden = items.length > 0 || Boolean(view.batch);
  byId("gallery-empty").replaceChildren(make("strong", {}, heading), advice);
  byId("pages").hidden = !after && !cursors.length;
  // A button that is really disabled would drop the focus.
  byId("previous-page").ariaDisabled = !cursors.length;
  byId("next-page").ariaDisabled = !after;
  setText(byId("page-number"), `Page ${cursors.length + 1}`);
}

/** Reads the page, in place of any reading that is under way. */
async function load() {
  reading.abort();
  const { signal } = (reading = new AbortController());
  list.ariaBusy = true;
  const outcome = await readPage(cursors.at(-1), signal).catch((error) => error);
  if (signal.aborted) return undefined;
  if (outcome.items?.length === 0 && cursors.pop()) return load();
  list.ariaBusy = false;
  setText(alert, outcome.message);
  if (outcome.items || outcome.status) page = outcome.items ? outcome : { items: [] };
  return showPage();
}

/** The reading that the user's last action began. */
let loading = Promise.resolve();

/** Reads the page again. Calls are coalesced and spaced, so that endings do not keep the daemon searching. */
export async function refreshGallery() {
  isStale = true;
  if (isRefreshing || !view) return;
  isRefreshing = true;
  while (isStale) {
    for (let awaited; awaited !== loading; ) await (awaited = loading);
    isStale = false;
    const start = performance.now();
    await load();
    dispatchEvent(new Event("refreshed"));
    await new Promise((done) => setTimeout(done, Math.min(MAX_REST_MS, REST_FACTOR * (performance.now() - start))));
  }
  isRefreshing = false;
}

/** @param {import("../base/api.js").Status} status */
export function updateGallery({ jobs, counts }) {
  const ended = jobs.filter((job) => job.state === "done" || job.state === "failed");
  if (ended.length === 1) announce(`Job ${ended[0].id} ${ended[0].error ? `failed: ${ended[0].error}` : "is done."}`);
  else if (ended.length) announce(`${counted(ended.length, "job")} have ended.`);
  const totals = { "": counts.done + counts.failed, failed: counts.failed, cancelled: counts.cancelled };
  for (const radio of radios) setText(radio.nextElementSibling, totals[radio.value]?.toLocaleString("en"));
  const before = lastCounts;
  lastCounts = Object.values(totals).join();
  if (ended.length || (before && before !== lastCounts)) refreshGallery();
}

export function showFilters() {
  const choices = { task: [...new Set(installed.data.flatMap((entry) => entry.tasks))], model: modelsFor() };
  for (const [name, values] of Object.entries(choices)) {
    const options = values.map((value) => new Option(name === "task" ? title(value) : value, value));
    filterBoxes[name].replaceChildren(new Option(`Any ${name}`, ""), ...options);
    filterBoxes[name].value = address()[name] ?? "";
  }
  filterBoxes.model.hidden = choices.model.length < 2 && !filterBoxes.model.value;
}

async function turnPage(step) {
  if (step > 0 ? !page.after : !cursors.length) return false;
  cursors = step > 0 ? [...cursors, page.after] : cursors.slice(0, -1);
  page.after = null;
  await (loading = load());
  return true;
}

/**
 * Returns the id of the job before or after one in the gallery, turning the page for it if need be.
 * @param {number} id
 * @param {1 | -1} step
 */
export async function neighbourOf(id, step) {
  const ids = () => page.items.map((item) => item.id).filter((each) => each && !isBatch(each));
  const place = ids().indexOf(id);
  if (place < 0) return undefined;
  return ids()[place + step] ?? ((await turnPage(step)) ? ids().at(step > 0 ? 0 : -1) : undefined);
}

/** @param {number | string} id */
export const cardOf = (id) => [...list.children].find((each) => each.dataset.id === `${id}`);

function moveFocus(event) {
  const from = event.target.closest(".card");
  if (!from || event.altKey || event.target.matches("audio")) return;
  const cards = [...list.querySelectorAll(".card")];
  const column = cards.filter((each) => each.offsetLeft === from.offsetLeft);
  const moves = { ArrowLeft: [cards, -1], ArrowRight: [cards, 1], ArrowUp: [column, -1], ArrowDown: [column, 1] };
  if (event.key === " " && event.target.matches(".open")) {
    from.querySelector(".select").click();
  } else if (moves[event.key]) {
    const [line, step] = moves[event.key];
    line[line.indexOf(from) + step]?.querySelector(".open").focus();
  } else {
    return;
  }
  event.preventDefault();
}

onAddress(({ show, search = "", task = "", model = "", batch }) => {
  const wanted = { show: radios.some((radio) => radio.value === show) ? show : "", search, task, model, batch };
  if (JSON.stringify(wanted) === JSON.stringify(view)) return;
  view = wanted;
  cursors = [];
  for (const radio of radios) radio.checked = radio.value === view.show;
  for (const [name, box] of Object.entries(filterBoxes)) {
    if (box.value.trim() !== view[name]) box.value = view[name];
    box.disabled = view.show === "batches";
  }
  byId("gallery-tools").hidden = Boolean(batch);
  byId("batch").hidden = !batch;
  clearSelection();
  loading = load();
});

let typing;
filterBoxes.search.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => go({ search: target.value.trim() }, { replaces: Boolean(view.search) }), TYPING_MS);
});
for (const name of ["task", "model"])
  filterBoxes[name].addEventListener("change", ({ target }) => go({ [name]: target.value }));
byId("filters").addEventListener("change", ({ target }) => go({ show: target.value }));
byId("batch").prepend(make("a", linkTo({ batch: null }), "← All results"));
for (const [id, step] of [["previous-page", -1], ["next-page", 1]])
  byId(id).addEventListener("click", async () => (await turnPage(step)) && byId("gallery-title").focus());
list.addEventListener("keydown", moveFocus);
