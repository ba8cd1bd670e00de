// The job that the address names, in a dialog: what it made, its settings, and what can be done with it.

import { go, linkTo, onAddress } from "../base/address.js";
import { change, json, remove, submit } from "../base/api.js";
import { actionButton, attempt, byId, confirmAction, copy, isConfirmed, make, setText } from "../base/dom.js";
import { modelsAreRead } from "../base/models.js";
import { duration, excerpt, title, formatValue } from "../base/words.js";
import { download, downloadSound } from "./download.js";
import { cardOf, neighbourOf } from "./gallery.js";
import { output } from "./output.js";
import { hasSegments, player } from "./player.js";
import { reuseSettings, usesOf } from "./reuse.js";
import { unselect } from "./selection.js";

const dialog = byId("detail");
const alert = byId("detail-error");

/** The id in the address, while its job is shown or is being fetched. */
let shownId = null;
/** That job's player, if it is a book. */
let listening = null;

function table(heading, values) {
  const shown = (value) => (value instanceof Node ? value : formatValue(value));
  const rows = Object.entries(values).filter(([, value]) => shown(value));
  const cells = rows.flatMap(([name, value]) => [make("dt", {}, title(name)), make("dd", {}, shown(value))]);
  return rows.length ? [make("h3", {}, heading), make("dl", {}, ...cells)] : [];
}

function about(job) {
  const { task, prompt, contents, ...settings } = job.record.job;
  const batch = job.batch && make("a", linkTo({ batch: job.batch, job: null }), job.batch);
  const { precision, kernels, fingerprint } = job.record;
  const ended = job.ended_at && new Date(1000 * job.ended_at).toLocaleString();
  const time = job.seconds ? duration(job.seconds) : "";
  return [
    ...(prompt && !job.title && !contents ? [make("p", { class: "prompt", dir: "auto" }, excerpt(prompt))] : []),
    ...(job.notices ?? []).map((notice) => make("p", { class: "notice" }, notice)),
    ...table("Settings", { model: job.model, seed: settings.seed, ...settings }),
    ...table("Run", { ended, time, batch, precision, kernels, fingerprint }),
  ];
}

const close = () => go({ job: null }, { replaces: true });

async function rerun(job, changes) {
  const { job: fields, precision } = job.record;
  const id = await submit({ model: job.model, ...fields, files: job.files, precision, ...changes });
  close();
  confirmAction(`Queued as job ${id}.`);
}

async function retry(job) {
  await change(job.id, "retry");
  close();
  confirmAction(`Job ${job.id} is queued again.`);
}

async function erase(job, button) {
  if (!isConfirmed(button, "Delete for good")) return;
  await remove(job.id);
  unselect(job.id);
  close();
  byId("gallery-title").focus({ preventScroll: true });
  confirmAction(`Job ${job.id} is deleted.`);
}

function downloadAudiobook(job) {
  downloadSound(job, "m4b");
  confirmAction("Encoding the M4B, which takes minutes for a long book.");
}

function actions(job) {
  const button = (label, action, style) => actionButton(alert, label, (target) => action(job, target), style);
  const isDone = job.state === "done";
  const hasStopped = job.state === "failed" || job.state === "cancelled";
  const isBook = isDone && hasSegments(job);
  const uses = usesOf(job).map(({ label, action }, place) => button(label, action, !place && !isBook && "primary"));
  return [
    isBook && button("Download M4B", downloadAudiobook, "primary"),
    isBook && button("Subtitles", () => downloadSound(job, "srt")),
    ...uses,
    hasStopped && button("Retry", retry, "primary"),
    isDone && button(isBook ? "WAV" : "Download", () => download([job])),
    make("span", { class: "gap" }),
    isDone && button("Run again", () => rerun(job, { kernels: job.record.kernels }), "quiet"),
    job.record.job.seed !== undefined && button("New seed", () => rerun(job, { seed: undefined }), "quiet"),
    button("Reuse settings", reuseSettings, "quiet"),
    (isDone || hasStopped) && button("Delete", erase, "quiet danger"),
  ].filter(Boolean);
}

async function fetchJob(id) {
  if (!/^\d+$/.test(id)) throw new Error("A job's id is a number, such as 17.");
  await modelsAreRead(); // what can be done with the job depends on them
  return json(`v1/jobs/${id}`);
}

function stopListening() {
  listening?.playback.close();
  listening = null;
}

/** Plays an unfinished book at once, and shows its job again when that has ended. */
function listen(job) {
  listening = player(job);
  if (job.state !== "queued" && job.state !== "running") return;
  listening.playback.addEventListener("ended", () => show(shownId), { once: true });
  listening.playback.play();
}

/** A player that is already there stays in its place, and so keeps playing. */
function showOutput(job) {
  const box = byId("detail-output");
  if (!job || !hasSegments(job)) stopListening();
  else if (!listening) listen(job);
  const isHeard = listening && !["failed", "cancelled"].includes(job.state);
  for (const part of [...box.children]) if (part !== listening?.element) part.remove();
  box.prepend(...(job && !isHeard ? output(job, false) : []));
  if (listening && !listening.element.isConnected) box.append(listening.element);
}

async function show(id) {
  const job = await fetchJob(id).catch((error) => error);
  if (id !== shownId) return;
  const isFound = !(job instanceof Error);
  const isUpdate = Boolean(listening);
  const hadFocus = byId("detail-actions").contains(document.activeElement);
  setText(byId("detail-title"), `${isFound ? title(job.task) : "Job"} #${id}`);
  setText(alert, job.message);
  showOutput(isFound && job);
  byId("detail-about").replaceChildren(...(isFound ? about(job) : []));
  byId("detail-actions").replaceChildren(...(isFound ? actions(job) : []));
  if (!dialog.open) dialog.showModal();
  if (hadFocus) byId("detail-close").focus();
  if (!isUpdate) for (const part of [dialog, ...dialog.children]) part.scrollTop = 0;
}

function hide(id) {
  dialog.querySelector("audio")?.pause();
  dialog.close();
  // The arrow keys may have led away from the card that opened the dialog, and that card may be gone.
  (cardOf(id)?.querySelector(".open") ?? byId("gallery-title")).focus({ preventScroll: !cardOf(id) });
}

async function step(direction) {
  const id = await neighbourOf(Number(shownId), direction);
  if (id && shownId) go({ job: id }, { replaces: true });
}

const copyLink = () => copy(new URL(`#job=${shownId}`, location).href);

onAddress(({ job = null }) => {
  const before = shownId;
  shownId = job;
  if (job !== before) stopListening();
  if (job && job !== before) show(job);
  if (!job && before) hide(before);
});
byId("detail-previous").addEventListener("click", () => step(-1));
byId("detail-next").addEventListener("click", () => step(1));
byId("detail-link").addEventListener("click", () => attempt(alert, copyLink));
byId("detail-close").addEventListener("click", close);
dialog.addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (direction && !event.altKey && !event.target.matches("audio, input, pre")) step(direction);
});
dialog.addEventListener("mousedown", (event) => event.target === dialog && close());
dialog.addEventListener("close", () => !dialog.open && shownId && close());
