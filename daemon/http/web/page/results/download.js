// Results as files.

import { blobAt, urlOf } from "../base/api.js";
import { make } from "../base/dom.js";
import { size } from "../base/words.js";
import { zip } from "./zip.js";

export const MAX_DOWNLOADED_JOBS = 1000;
const MAX_ARCHIVE_BYTES = 2 ** 30;
const URL_LIFETIME_MS = 60_000;
const EXTENSIONS = { png: "png", sound: "wav", tensors: "safetensors", page: "md" };

/** A book's files have its title, without what no file's name may have. */
const stemOf = (job) => job.title?.replace(/[\p{C}/\\:*?"<>|]/gu, " ").trim().slice(0, 80) || `${job.task}-${job.id}`;

const nameOf = (job, place) =>
  `${job.task}-${job.id}${place ? `.${place}` : ""}.${EXTENSIONS[job.results[place].kind] ?? "txt"}`;

/**
 * @param {import("../base/api.js").Job} job
 * @param {number} place among its results
 */
export async function resultFile(job, place) {
  const blob = await blobAt(urlOf(job.results[place]));
  return new File([blob], nameOf(job, place), { type: blob.type, lastModified: 1000 * job.ended_at });
}

function saveBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MS);
}

/**
 * A sound may be hours long, so the browser saves it from its link.
 * @param {import("../base/api.js").Job} job
 * @param {"wav" | "m4b" | "srt"} format
 */
export function downloadSound(job, format) {
  make("a", { href: `${urlOf(job.results[0])}&format=${format}`, download: `${stemOf(job)}.${format}` }).click();
}

/**
 * Saves the jobs' results: one as it is, and several as an archive.
 * @param {import("../base/api.js").Job[]} jobs
 */
export async function download(jobs) {
  const all = jobs.flatMap((job) => (job.results ?? []).map((result, place) => ({ job, result, place })));
  const results = all.filter(({ result }) => result.kind !== "segments");
  if (!results.length) throw new Error("None of those jobs has a result.");
  if (results.length === 1) {
    const [{ job, result }] = results;
    if (result.kind === "sound") return downloadSound(job, "wav");
    return saveBlob(await resultFile(job, 0), nameOf(job, 0));
  }
  const bytes = results.reduce((total, { result }) => total + result.size, 0);
  if (jobs.length > MAX_DOWNLOADED_JOBS || bytes > MAX_ARCHIVE_BYTES) {
    const limits = `${MAX_DOWNLOADED_JOBS.toLocaleString("en")} jobs and ${size(MAX_ARCHIVE_BYTES)}`;
    throw new Error(`The page downloads up to ${limits} at once. Select fewer, or use \`latent get\`.`);
  }
  const files = [];
  for (const { job, place } of results) files.push(await resultFile(job, place));
  return saveBlob(await zip(files), jobs.length > 1 ? "results.zip" : `${jobs[0].task}-${jobs[0].id}.zip`);
}
