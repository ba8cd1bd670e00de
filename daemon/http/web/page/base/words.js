// Numbers, names and values as people read them.

const EXCERPT_CHARACTERS = 20_000;

/** @param {string} name as `top_k` */
export const title = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** @param {...unknown} parts empty parts are left out */
export const joinFacts = (...parts) => parts.filter(Boolean).join(" · ");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power && amount < 10 ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 10) return `${Number(seconds.toPrecision(2))} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes >= 48 * 60) return `${Number((minutes / (24 * 60)).toFixed(1))} days`;
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {number} seconds shown as 1:02:03, or as 2:03 */
export function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const padded = (number) => `${number}`.padStart(2, "0");
  return hours ? `${hours}:${padded(minutes)}:${padded(rest)}` : `${minutes}:${padded(rest)}`;
}

/**
 * A turn's content as one text, in which a tag places a picture as an image part does.
 * @param {string | {text?: string}[]} [content]
 */
export const textOf = (content) => content?.map?.((part) => part.text ?? "<image>").join("") ?? content;

/**
 * A field's value as it would be typed.
 * @param {unknown} value
 * @returns {string}
 */
export function formatValue(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (!Array.isArray(value)) return String(value ?? "");
  return value[0]?.role ? value.map((turn) => `${turn.role}: ${textOf(turn.content)}`).join("\n") : value.join(", ");
}

/** @param {string} [text] of which a book's would be too long to show */
export const excerpt = (text = "") =>
  text.length > EXCERPT_CHARACTERS ? `${text.slice(0, EXCERPT_CHARACTERS).replace(/\p{Surrogate}$/u, "")}…` : text;

/** @param {import("./api.js").Job} job */
export const caption = (job) => job.title?.trim() || excerpt(job.prompt?.trim()) || title(job.task);

/**
 * A job has one colour in the queue and in the pipeline. The golden angle keeps neighbours apart.
 * @param {import("./api.js").Job} job
 */
export const hue = (job) => Math.round(job.id * 137.5) % 360;
