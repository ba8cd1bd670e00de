// A sweep as a grid. The last swept name goes across; the other names, the batch's rows and its samples go down.

import { make } from "../base/dom.js";
import { caption, joinFacts } from "../base/words.js";

const labelOf = (name, value) => `${name} ${value === "" ? "(none)" : value}`;

/** @param {Record<string, string[]>} sweep */
export const columnCount = (sweep) => Object.values(sweep).at(-1).length;

/** Returns the settings that go down. Rows are numbered with the last name changing fastest. */
function settingsDown(sweep, row) {
  let rest = Math.floor(row / columnCount(sweep));
  const labels = [];
  for (const [name, values] of Object.entries(sweep).slice(0, -1).reverse()) {
    labels.unshift(labelOf(name, values[rest % values.length]));
    rest = Math.floor(rest / values.length);
  }
  return labels;
}

/**
 * Returns the cells in reading order. Each is a job or a `heading`, and a deleted job leaves an empty one.
 * @param {{sweep: Record<string, string[]>, sample_count: number, row_count: number, jobs: object[]}} batch
 */
export function sweepCells({ sweep, sample_count: samples, row_count: rows, jobs }) {
  const hasSeveralPrompts = rows > Object.values(sweep).reduce((settings, each) => settings * each.length, 1);
  const [name, values] = Object.entries(sweep).at(-1);
  const lines = new Map();
  for (const job of jobs) {
    const number = Math.floor(job.row / values.length) * samples + job.sample;
    if (!lines.has(number)) lines.set(number, []);
    lines.get(number)[job.row % values.length] = job;
  }
  const across = values.map((value, column) => ({ key: `${column} ${name} ${value}`, heading: labelOf(name, value) }));
  const cellsOf = ([number, line]) => {
    const job = line.find(Boolean);
    const heading = joinFacts(...settingsDown(sweep, job.row), samples > 1 && `sample ${job.sample + 1}`);
    return [
      { key: `down ${job.batch} ${number}`, heading, note: hasSeveralPrompts ? caption(job) : "" },
      ...values.map((_, column) => line[column] ?? { key: `gap ${number} ${column}`, heading: "" }),
    ];
  };
  return [{ key: "corner", heading: "" }, ...across, ...[...lines].sort(([a], [b]) => a - b).flatMap(cellsOf)];
}

/** @param {{heading: string, note?: string}} cell */
export function headingCell({ heading, note }) {
  const element = make("li", { class: note === undefined ? "across" : "down" }, make("b", {}, heading));
  if (note) element.append(make("span", { class: "caption", dir: "auto" }, note));
  return { element };
}
