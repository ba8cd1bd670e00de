// The running jobs and the next in line.

import { linkTo } from "../base/address.js";
import { change } from "../base/api.js";
import { attempt, byId, confirmAction, liveList, make, setText, setVariables } from "../base/dom.js";
import { previewBox } from "./previews.js";
import { caption, joinFacts, duration, hue } from "../base/words.js";

const HOLDS = { paused: "The queue is paused.", draining: "The queue is draining, so no more jobs start." };

function activity(job) {
  if (job.paused) return "paused";
  if (job.state === "queued") return job.waiting_for ? `waiting for ${job.waiting_for}` : "queued";
  const step = job.unit && job.step && `${job.unit} ${job.step}${job.steps ? ` of ${job.steps}` : ""}`;
  const left = job.seconds_left >= 1 && `${duration(Math.round(job.seconds_left))} left`;
  return joinFacts(step || job.stage || "starting", left);
}

function cancelButton(label, kind, id) {
  const onclick = () =>
    attempt(byId("queue-error"), async () => {
      await change(id, "cancel");
      confirmAction(`Cancelled ${kind} ${id}.`);
    });
  return make("button", { class: "quiet", "aria-label": `Cancel ${kind} ${id}`, onclick }, label);
}

function listenLink(job) {
  const isBook = job.task === "speak" && (job.title || job.prompt_is_cut);
  const attributes = { ...linkTo({ job: job.id }), class: "listen", "aria-label": `Listen to job ${job.id}` };
  return isBook && make("a", attributes, "Listen");
}

function row(job) {
  const bar = make("progress", { "aria-label": `Progress of job ${job.id}` });
  const status = make("span");
  const element = make(
    "li",
    { class: "job", "data-id": job.id },
    previewBox(job),
    make(
      "div",
      { class: "about" },
      make("p", { class: "caption", dir: "auto" }, caption(job)),
      make("p", { class: "hint" }, make("b", { class: "tag" }, `${job.id}`), status),
      bar,
    ),
    make(
      "div",
      { class: "cancels" },
      listenLink(job),
      cancelButton("Cancel", "job", job.id),
      job.batch && cancelButton("Cancel batch", "batch", job.batch),
    ),
  );
  setVariables(element, { hue: hue(job) });
  const update = (now) => {
    element.dataset.state = now.state;
    bar.value = now.progress ?? 0;
    setText(status, joinFacts(activity(now), now.model));
  };
  return { element, update };
}

const showRows = liveList(byId("queue"), (job) => job.id, row);

/** @param {import("../base/api.js").Status} status */
export function updateQueue({ jobs, counts, queue, trouble }) {
  const [running, queued] = ["running", "queued"].map((state) => jobs.filter((job) => job.state === state));
  const unlisted = counts.queued - queued.length;
  const tally = (state) => counts[state] && `${counts[state].toLocaleString("en")} ${state}`;
  showRows([...running, ...queued]);
  setText(byId("queue-summary"), joinFacts(tally("running"), tally("queued"), tally("paused")));
  setText(byId("queue-trouble"), trouble ?? HOLDS[queue]);
  setText(byId("queue-more"), unlisted > 0 ? `${unlisted.toLocaleString("en")} more, not shown` : "");
  byId("queue-empty").hidden = running.length + counts.queued > 0;
}
