// Plays a job's speech, which may still be growing. An <audio> cannot send a key or follow a growing file, so it is
// given one piece after another. Pieces end where segments do, and so the gap between two falls between sentences.

/* eslint no-dupe-class-members: off */ // Debian's ESLint takes all private methods for one.

import { blobAt, json } from "../base/api.js";
import { make } from "../base/dom.js";

const POLL_MS = 1000;
const PIECE_SECONDS = 15;
const MAX_PIECE_SECONDS = 59;
const WAV_HEADER_BYTES = 44;
/** Times that are closer than this differ only by rounding. */
const INSTANT = 0.005;

/** @typedef {{number: number, chapter?: number, text: string, start: number, end: number}} Segment */

/** Dispatches `change` whenever there is something new to show, and `ended` once, when the job makes no more. */
export class Playback extends EventTarget {
  /** @type {Segment[]} */
  segments = [];
  /** Whether it is meant to play, even if it has to wait for more. */
  isPlaying = false;
  /** Whether `segments` has all that there will be. */
  isComplete = false;
  /** @type {Error | undefined} */
  error;
  audio = make("audio");

  #path;
  #isClosed = false;
  /** Where the piece in the <audio> starts, or else the next one will. */
  #start = 0;
  /** The piece that is being fetched or played, and the one after it. */
  #piece = null;
  #nextPiece = null;

  /** @param {number} job */
  constructor(job) {
    super();
    this.#path = `v1/jobs/${job}`;
    const { audio } = this;
    audio.ontimeupdate = () => this.#changed();
    audio.onloadedmetadata = () => (this.#nextPiece = this.#fetchPiece(this.#start + audio.duration));
    audio.onended = () => this.seek(this.#start + audio.duration);
    // A headset's or a keyboard's buttons act on the element.
    audio.onplay = audio.onpause = () => {
      if (this.#piece && !audio.ended) this.isPlaying = !audio.paused;
      this.#changed();
    };
    this.#follow();
  }

  /** The seconds that have been spoken. */
  get length() {
    return this.segments.at(-1)?.end ?? 0;
  }

  get time() {
    return this.#start + this.audio.currentTime;
  }

  get isAtEnd() {
    return this.time > this.length - INSTANT;
  }

  /** The segment that is being heard. */
  get segment() {
    const { time } = this;
    return this.segments.findLast(({ start }) => start < time + INSTANT) ?? this.segments[0];
  }

  play() {
    this.isPlaying = true;
    if (this.isComplete && this.isAtEnd) this.seek(0);
    else this.#advance();
  }

  pause() {
    this.isPlaying = false;
    this.audio.pause();
    this.#changed();
  }

  /** @param {number} seconds */
  seek(seconds) {
    URL.revokeObjectURL(this.audio.src);
    this.audio.removeAttribute("src");
    this.audio.load();
    this.#piece = null;
    this.#start = seconds;
    this.#advance();
  }

  close() {
    this.#isClosed = true;
    this.isPlaying = false;
    this.seek(0);
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }

  /** Returns null if nothing has been spoken after that time. */
  #fetchPiece(start) {
    if (start > this.length - INSTANT) return null;
    const last = this.segments.find(({ end }) => end >= start + PIECE_SECONDS);
    const end = Math.min(last?.end ?? this.length, start + MAX_PIECE_SECONDS);
    const query = `start=${start.toFixed(6)}&end=${end.toFixed(6)}`;
    return { start, blob: blobAt(`${this.#path}/sound?${query}`).catch((error) => error) };
  }

  #advance() {
    if (this.isPlaying && !this.#piece) {
      this.#piece = this.#nextPiece?.start === this.#start ? this.#nextPiece : this.#fetchPiece(this.#start);
      this.#nextPiece = null;
      if (this.#piece) this.#load(this.#piece);
      else if (this.isComplete) this.isPlaying = false;
    } else if (this.isPlaying && this.audio.src && this.audio.paused && !this.audio.ended) {
      // A browser plays nothing by itself until the user has touched the page.
      this.audio.play().catch((error) => error.name === "AbortError" || this.pause());
    }
    this.#changed();
  }

  async #load(piece) {
    const blob = await piece.blob;
    if (piece !== this.#piece) return;
    if (blob.size > WAV_HEADER_BYTES) {
      this.error = undefined;
      this.audio.src = URL.createObjectURL(blob);
      this.#advance();
      return;
    }
    // While the job goes on, a new attempt may be making this piece again, and the next poll asks for it once more.
    this.#piece = null;
    if (!this.isComplete) return;
    this.error = blob instanceof Error ? blob : new Error("The sound is shorter than its segments.");
    this.pause();
  }

  async #follow() {
    for (let offset = 0; !this.#isClosed && !this.isComplete; ) {
      const page = await json(`${this.#path}/segments?offset=${offset}`).catch((error) => error);
      if (this.#isClosed) return;
      this.error = page instanceof Error ? page : undefined;
      if (page.status === 400 && offset > 0) {
        // A new attempt has written other lines.
        [offset, this.segments, this.error] = [0, [], undefined];
        continue;
      }
      this.segments.push(...(page.segments ?? []));
      offset = page.next ?? offset;
      this.isComplete = page.status === 404 || Boolean(page.ended && !page.more);
      this.#advance();
      if (!page.more && !this.isComplete) await new Promise((done) => setTimeout(done, POLL_MS));
    }
    if (!this.#isClosed) this.dispatchEvent(new Event("ended"));
  }
}
