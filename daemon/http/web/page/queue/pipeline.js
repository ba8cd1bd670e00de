// A map with a row for each node and a column for each role. A job is a line along its route, and a marker where it is.

import { byId, liveList, make, setText, setVariables } from "../base/dom.js";
import { counted, joinFacts, hue, size } from "../base/words.js";

const ROLES = ["vision", "text", "head", "vae"];
const STATES = ["busy", "idle", "starting", "retiring", "down"];
const MAX_MARKERS_PER_CELL = 3;
const LANE_WIDTH = 0.06;

const sum = (workers, member) => workers.reduce((total, worker) => total + (worker[member] ?? 0), 0);

function roleCell(role) {
  const [state, memory, held] = [make("b"), make("span"), make("span", { class: "visually-hidden" })];
  const label = make("span", { class: "visually-hidden" }, role);
  const element = make("div", { class: "role-cell" }, label, state, memory, held);
  const update = (workers, jobs) => {
    const shown = STATES.find((name) => workers.some((worker) => worker.state === name)) ?? "absent";
    const restarts = sum(workers, "restarts");
    element.dataset.state = shown;
    element.title = joinFacts(
      `${sum(workers, "load").toFixed(1)} cores`,
      restarts && counted(restarts, "restart"),
      ...new Set(workers.flatMap((worker) => worker.models ?? [])),
    );
    setVariables(element, { load: Math.min(1, sum(workers, "load") / (workers.length || 1)) });
    setText(state, workers.length > 1 ? `${shown} ×${workers.length}` : shown);
    setText(memory, size(sum(workers, "memory")));
    setText(held, jobs.map((job) => `job ${job.id}`).join(", "));
  };
  return { element, update };
}

function nodeRow({ name }) {
  const cells = ROLES.map(roleCell);
  const label = make("span", { class: "caption node", title: name }, name);
  const update = ({ workers, jobs }) =>
    ROLES.forEach((role, column) => {
      const inRole = (item) => item.role === role;
      cells[column].update(workers.filter(inRole), jobs.filter(inRole));
    });
  return { element: make("li", {}, label, ...cells.map(({ element }) => element)), update };
}

function line({ job }) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", "path");
  setVariables(element, { hue: hue(job) });
  const update = ({ stops, lane }) => {
    const points = stops.map(({ column, row }) => [column + 0.5, row + 0.5 + lane]);
    const curves = points.slice(1).map(([x, y], before) => {
      const [fromX, fromY] = points[before];
      const middle = (fromX + x) / 2;
      return `C${middle},${fromY} ${middle},${y} ${x},${y}`;
    });
    element.setAttribute("d", `M${points[0]} ${curves.join(" ")}`);
  };
  return { element, update };
}

function marker({ job }) {
  const element = make("b", { class: "tag" });
  const update = ({ at, place, count }) => {
    const shown = Math.min(count, MAX_MARKERS_PER_CELL);
    const isOverflow = count > shown && place === shown - 1;
    element.hidden = place >= shown;
    setText(element, isOverflow ? `+${count - place}` : `${job.id}`);
    setVariables(element, { hue: hue(job), column: at.column, row: at.row, shift: place - (shown - 1) / 2 });
  };
  return { element, update };
}

function layOutRoutes(jobs, nodes) {
  const all = jobs.flatMap((job, number) => {
    const stops = ROLES.map((role, column) => ({ role, column, row: nodes.indexOf(job.route?.[role]) })).filter(
      (stop) => stop.row >= 0,
    );
    const at = stops.find((stop) => stop.role === job.role) ?? stops[0];
    const lane = (number - (jobs.length - 1) / 2) * Math.min(LANE_WIDTH, 0.4 / jobs.length);
    return at ? [{ job, stops, at, lane }] : [];
  });
  return all.map((route) => {
    const together = all.filter(({ at }) => at.row === route.at.row && at.column === route.at.column);
    return { ...route, place: together.indexOf(route), count: together.length };
  });
}

const showNodes = liveList(byId("nodes"), (node) => node.name, nodeRow);
const showLines = liveList(byId("routes"), ({ job }) => job.id, line);
const showMarkers = liveList(byId("markers"), ({ job }) => job.id, marker);

/** Whether the user has opened or folded the map. Until then it is folded on one machine. */
let isChosen = false;

function setOpen(isOpen) {
  byId("pipeline").hidden = !isOpen;
  byId("pipeline-toggle").ariaExpanded = isOpen;
}

byId("pipeline-toggle").addEventListener("click", () => {
  isChosen = true;
  setOpen(byId("pipeline").hidden);
});
byId("roles").append(...ROLES.map((role) => make("span", {}, role)));

/** @param {import("../base/api.js").Status} status */
export function updatePipeline({ workers, jobs, machines, threads, memory, memory_limit: limit }) {
  const nodes = [...new Set(workers.map((worker) => worker.node))];
  const running = jobs.filter((job) => job.state === "running");
  if (!isChosen) setOpen(machines !== 1);
  byId("map").hidden = !nodes.length;
  byId("pipeline-empty").hidden = nodes.length > 0;
  byId("routes").setAttribute("viewBox", `0 0 ${ROLES.length} ${nodes.length}`);
  showNodes(
    nodes.map((name) => ({
      name,
      workers: workers.filter((worker) => worker.node === name),
      jobs: running.filter((job) => job.route?.[job.role] === name),
    })),
  );
  const routes = layOutRoutes(running, nodes);
  showLines(routes);
  showMarkers(routes);
  const use = memory > 0 && `${size(memory)}${limit ? ` of ${size(limit)}` : ""} reserved`;
  const summary = machines ? joinFacts(counted(machines, "node"), counted(threads, "thread"), use) : "";
  setText(byId("pipeline-summary"), summary);
}
