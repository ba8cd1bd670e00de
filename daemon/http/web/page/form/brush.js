// Painting a mask over a picture. The mask has the picture's size, and is white where it was painted.

import { attempt, byId, make, pictureOf, reportInput } from "../base/dom.js";
import { chosenOf, filePicker } from "./files.js";

/** @typedef {{erases: boolean, width: number, points: number[][]}} Stroke in the picture's pixels */

const PAINT = "#ff3d9a";

const dialog = byId("brush");
const canvas = byId("brush-canvas");
const ring = byId("brush-ring");
const context = canvas.getContext("2d");

/** @type {Stroke[]} */
let strokes = [];
let isPainting = false;

function draw({ erases, width, points }) {
  Object.assign(context, { strokeStyle: PAINT, fillStyle: PAINT });
  Object.assign(context, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  context.globalCompositeOperation = erases ? "destination-out" : "source-over";
  context.beginPath();
  context.arc(...points[0], width / 2, 0, 2 * Math.PI);
  context.fill();
  context.beginPath();
  for (const point of points) context.lineTo(...point);
  context.stroke();
}

function setStrokes(list) {
  strokes = list;
  context.clearRect(0, 0, canvas.width, canvas.height);
  strokes.forEach(draw);
}

/** Returns the painting as a PNG, white on black, or null if nothing is painted. */
function exportMask() {
  if (!context.getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)) return null;
  for (const [operation, colour] of [["source-in", "#fff"], ["destination-over", "#000"]]) {
    Object.assign(context, { globalCompositeOperation: operation, fillStyle: colour });
    context.fillRect(0, 0, canvas.width, canvas.height);
  }
  return new Promise((done) => canvas.toBlob(done, "image/png"));
}

/** Opens the brush, and returns whether the user accepted the painting. */
async function paint(file, earlier = []) {
  const picture = pictureOf(file, "The picture to be masked");
  await picture.decode().catch(() => {
    throw new Error(`This browser cannot show ${file.name}. Choose a mask from a file instead.`);
  });
  Object.assign(canvas, { width: picture.naturalWidth, height: picture.naturalHeight });
  canvas.parentElement.style.setProperty("--shape", canvas.width / canvas.height);
  byId("brush-picture").replaceChildren(picture);
  setStrokes([...earlier]);
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((done) => dialog.addEventListener("close", done, { once: true }));
  return dialog.returnValue === "done";
}

const scale = () => canvas.width / canvas.clientWidth;
const pointOf = (event) => [event.offsetX * scale(), event.offsetY * scale()];
const brushWidth = () => (byId("brush-size").valueAsNumber / 100) * Math.max(canvas.width, canvas.height);
const undo = () => setStrokes(strokes.slice(0, -1));

canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || !event.isPrimary) return;
  canvas.setPointerCapture(event.pointerId);
  isPainting = true;
  strokes.push({ erases: byId("brush-erase").checked, width: brushWidth(), points: [pointOf(event)] });
  draw(strokes.at(-1));
});
canvas.addEventListener("pointermove", (event) => {
  Object.assign(ring.style, { left: `${event.offsetX}px`, top: `${event.offsetY}px` });
  ring.style.width = `${brushWidth() / scale()}px`;
  const stroke = isPainting && event.isPrimary && strokes.at(-1);
  if (!stroke) return;
  stroke.points.push(pointOf(event));
  draw({ ...stroke, points: stroke.points.slice(-2) });
});
canvas.addEventListener("lostpointercapture", () => (isPainting = false));
byId("brush-undo").addEventListener("click", undo);
byId("brush-clear").addEventListener("click", () => setStrokes([]));
byId("brush-cancel").addEventListener("click", () => dialog.close());
byId("brush-done").addEventListener("click", () => dialog.close("done"));
dialog.addEventListener("keydown", (event) => event.key === "z" && (event.ctrlKey || event.metaKey) && undo());

const identityOf = (file) => file && `${file.name} ${file.size} ${file.lastModified}`;

/**
 * A mask that is chosen as a file, or painted over the last of the form's pictures.
 * @param {import("../base/api.js").Field} field
 * @param {Record<string, string>} attributes
 * @returns {import("./fields.js").Control}
 */
export function maskEditor(field, attributes) {
  const picker = filePicker(field, attributes);
  picker.element.querySelector("b").textContent = "Choose a mask";
  const alert = make("p", { class: "alert", role: "alert" });
  const layers = make("span", { class: "masked" });
  const label = make("b");
  const button = make("button", { id: "paint", type: "button", onclick: () => attempt(alert, edit) }, layers, label);
  let shown = [];

  async function edit() {
    const [picture] = shown;
    button.focus(); // the focus comes back here when the brush closes
    if (!(await paint(picture, picker.read()?.[0].strokes))) return;
    const png = await exportMask();
    const file = png && new File([png], "mask.png", { type: png.type });
    picker.write(file ? [{ ...chosenOf(file), strokes, paintedOn: identityOf(picture) }] : []);
    reportInput(button);
  }

  function follow({ images }) {
    const picture = images?.at(-1).file;
    const paintedOn = picker.read()?.[0].paintedOn;
    if (paintedOn && paintedOn !== identityOf(picture)) picker.write([]);
    const files = [picture, picker.read()?.[0].file];
    button.hidden = !picture;
    label.textContent = files[1] ? "Change the mask" : "Paint a mask";
    if (files.some((file, place) => file !== shown[place]))
      layers.replaceChildren(...files.filter(Boolean).map((file) => pictureOf(file)));
    shown = files;
  }

  return { ...picker, element: make("div", { class: "mask" }, button, alert, picker.element), follow };
}
