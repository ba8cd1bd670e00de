// How long the form's jobs would take, which the daemon says for a dry run.

import { post, upload } from "../base/api.js";
import { byId, setText } from "../base/dom.js";
import { counted, duration } from "../base/words.js";

const PAUSE_MS = 500;
const LONG_SECONDS = 600;

const line = byId("estimate");
const digests = new WeakMap();
let timer;
let latest = 0;

async function uploadOnce(file) {
  if (!digests.has(file)) digests.set(file, await upload(file));
  return digests.get(file);
}

const roughly = (seconds) => (seconds < 1 ? "under a second" : `about ${duration(Math.round(seconds))}`);

function wording({ jobs, seconds, is_measured: isMeasured, preset, preset_seconds: presetSeconds }) {
  const time = `${jobs > 1 ? `${counted(jobs, "job")} take` : "Takes"} ${roughly(seconds)}`;
  const advice = preset ? ` With the preset ${preset}, ${roughly(presetSeconds)}.` : "";
  return `${time}${isMeasured ? "" : ", at a guess"}.${advice}`;
}

async function fetchEstimate(makeJob) {
  const job = await makeJob(uploadOnce);
  return job && (await (await post("v1/jobs", { ...job, dry_run: true })).json()).estimate;
}

/**
 * Asks for an estimate once the form has been still for a moment. A job that would be refused has none.
 * @param {(upload: (file: File) => Promise<string>) => Promise<object | null>} makeJob
 */
export function updateEstimate(makeJob) {
  const turn = ++latest;
  clearTimeout(timer);
  timer = setTimeout(async () => {
    const estimate = await fetchEstimate(makeJob).catch(() => null);
    if (turn !== latest) return;
    setText(line, estimate ? wording(estimate) : "");
    line.classList.toggle("long", estimate?.seconds > LONG_SECONDS);
  }, PAUSE_MS);
}
