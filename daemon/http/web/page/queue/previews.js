// Pictures and texts as they form. Each request makes work for the daemon, so only a few that are in view are polled.

import { request } from "../base/api.js";
import { make } from "../base/dom.js";

const EVERY_MS = 600;
const AT_ONCE = 4;
const LAST_CHARACTERS = 120;

function isInView(box) {
  const { top, bottom } = box.getBoundingClientRect();
  const panel = box.closest(".panel").getBoundingClientRect();
  return bottom > Math.max(0, panel.top) && top < Math.min(innerHeight, panel.bottom);
}

async function refresh(box) {
  const response = await request(`v1/jobs/${box.dataset.job}/preview`);
  if (response.status !== 200) return;
  if (response.headers.get("Content-Type").startsWith("text/"))
    return box.replaceChildren(make("span", {}, (await response.text()).slice(-LAST_CHARACTERS)));
  const picture = make("img", { src: URL.createObjectURL(await response.blob()), alt: "" });
  await picture.decode().finally(() => URL.revokeObjectURL(picture.src));
  box.replaceChildren(picture);
}

async function poll() {
  if (!document.hidden && document.body.dataset.connection === "live") {
    const boxes = [...document.querySelectorAll("[data-state=running] > .preview")];
    await Promise.allSettled(boxes.filter(isInView).slice(0, AT_ONCE).map(refresh));
  }
  setTimeout(poll, EVERY_MS);
}

poll();

/**
 * Makes a preview element, which updates itself while its parent's `data-state` is `running`.
 * @param {import("../base/api.js").Job} job
 */
export const previewBox = (job) => make("div", { class: "preview", "data-job": job.id, "aria-hidden": "true" });
