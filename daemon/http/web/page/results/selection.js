// Selecting jobs and batches, to download or delete them together.

import { json, remove } from "../base/api.js";
import { actionButton, byId, confirmAction, isConfirmed, make, setText } from "../base/dom.js";
import { counted } from "../base/words.js";
import { MAX_DOWNLOADED_JOBS, download } from "./download.js";
import { isBatch, readJobs, totalOf } from "./listing.js";

const alert = byId("selection-error");

/** The ids of the selected jobs and batches, which may be on several pages. */
const selected = new Set();
const idOfBox = new WeakMap();
let lastClicked = null;

const boxes = () => [...byId("gallery").querySelectorAll(".select")];

async function downloadSelected() {
  const jobs = [];
  for (const id of selected) {
    if (jobs.length > MAX_DOWNLOADED_JOBS) break;
    if (isBatch(id)) jobs.push(...(await readJobs({ batch: id, state: "done" }, MAX_DOWNLOADED_JOBS + 1)).jobs);
    else jobs.push(await json(`v1/jobs/${id}`));
  }
  await download(jobs);
}

async function deleteSelected(button) {
  let count = 0;
  for (const id of selected) count += isBatch(id) ? totalOf((await json(`v1/jobs/${id}`)).counts) : 1;
  if (!isConfirmed(button, `Delete ${counted(count, "job")} for good`)) return;
  try {
    for (const id of [...selected]) {
      await remove(id);
      selected.delete(id);
    }
  } finally {
    show();
  }
  byId("gallery-title").focus({ preventScroll: true });
  confirmAction(`Deleted ${counted(count, "job")}.`);
}

function select(list, isSelected) {
  for (const box of list) selected[isSelected ? "add" : "delete"](idOfBox.get(box));
  setText(alert);
  show();
}

const eraser = actionButton(alert, "Delete", deleteSelected, "danger");

function show() {
  for (const box of boxes()) box.checked = selected.has(idOfBox.get(box));
  byId("selection").hidden = !selected.size;
  setText(byId("selection-count"), `${selected.size} selected`);
  eraser.classList.remove("armed");
  setText(eraser, "Delete");
}

export function clearSelection() {
  selected.clear();
  show();
}

/** @param {number} id of a job that has been deleted */
export function unselect(id) {
  selected.delete(id);
  show();
}

/**
 * Makes a card's box. With Shift, a click reaches back to the box that was clicked before.
 * @param {number | string} id
 */
export function selectionBox(id) {
  const onclick = ({ target, shiftKey }) => {
    const all = boxes();
    const ends = [shiftKey && all.includes(lastClicked) ? lastClicked : target, target].map((end) => all.indexOf(end));
    lastClicked = target;
    select(all.slice(Math.min(...ends), Math.max(...ends) + 1), target.checked);
  };
  const box = make("input", { type: "checkbox", class: "select", "aria-label": `Select ${id}`, onclick });
  box.checked = selected.has(id);
  idOfBox.set(box, id);
  return box;
}

byId("selection-actions").append(
  actionButton(alert, "Select the page", () => select(boxes(), true), "quiet"),
  actionButton(alert, "Clear", clearSelection, "quiet"),
  actionButton(alert, "Download", downloadSelected),
  eraser,
);
