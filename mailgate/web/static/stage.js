// The sandboxed frame. Whatever it says may come from the page's scripts, so it can only ever
// propose: a place for a draft that the person has yet to write, a host to allow or a link to open.

import { $, make } from "./dom.js";

const TEXTS = ["quote", "prefix", "suffix", "selector", "label", "text", "tag"];

export class Stage {
  version = null; // of the file in the frame, once that is ready
  found = null; // the keys of the marks that it has placed
  hasLeft = false; // a script has taken the frame to another address
  #frame = null;
  #isOurs = false; // what the frame is loading has announced itself
  #loaded = null;
  #scrolled = JSON.parse(sessionStorage.getItem("scrolled") ?? "{}");
  #marks = null;
  #on;

  constructor(handlers) {
    this.#on = handlers;
    addEventListener("message", ({ source, data }) => {
      if (source && source === this.#frame?.contentWindow) this.#hear(data ?? {});
    });
  }

  /** Load the page behind the one that shows, which stays until the new one is in position. */
  load(page, loads) {
    if (this.#loaded === `${page} ${loads}`) return;
    this.#loaded = `${page} ${loads}`;
    this.reload(page);
  }

  reload(page = this.#frame.src) {
    this.version = this.found = null;
    this.hasLeft = this.#isOurs = false;
    const frame = make("iframe", { title: "The page under review" });
    frame.sandbox = "allow-scripts allow-forms";
    $("stage").prepend((this.#frame = frame));
    // Give it its size first, or a long page is also laid out at no width, which is slow.
    frame.getBoundingClientRect();
    frame.onload = () => setTimeout(() => {
      this.#show(frame);
      if (frame !== this.#frame) return;
      [this.hasLeft, this.#isOurs] = [!this.#isOurs, false];
      this.#on.change();
    }, 200);
    frame.src = page;
  }

  mark(marks) {
    if (this.#marks !== JSON.stringify(marks)) this.#tell("marks", marks);
    this.#marks = JSON.stringify(marks);
  }

  point(key, reveal) {
    this.#tell("current", { key, reveal });
  }

  focus() {
    this.#frame?.focus();
    this.#tell("enter");
  }

  #tell(type, fields) {
    this.#frame?.contentWindow.postMessage({ type, ...fields }, "*");
  }

  #show(frame) {
    while (frame.nextSibling) {
      if (document.activeElement === frame.nextSibling) frame.focus();
      frame.nextSibling.remove();
    }
  }

  #hear(data) {
    const byPerson = document.activeElement === this.#frame && navigator.userActivation.isActive;
    if (data.type === "begun") {
      [this.hasLeft, this.#isOurs] = [false, true];
      this.#tell("scroll", { scrolled: this.#scrolled });
    } else if (data.type === "ready") {
      [this.version, this.#marks] = [String(data.version), null];
      this.#on.change();
    } else if (data.type === "shown") {
      this.#show(this.#frame);
    } else if (data.type === "scroll") {
      this.#scrolled = data.scrolled;
      sessionStorage.setItem("scrolled", JSON.stringify(data.scrolled ?? {}));
    } else if (data.type === "found" && Array.isArray(data.keys)) {
      this.found = new Set(data.keys);
      this.#on.change();
    } else if (data.type === "blocked" && URL.canParse(data.url)) {
      this.#on.blocked(new URL(data.url).origin);
    } else if (data.type === "link" && byPerson && URL.canParse(data.url)) {
      this.#on.link(new URL(data.url));
    } else if (data.type === "pick" && byPerson) {
      this.#on.pick(checked(data.pick ?? {}), String(data.version).slice(0, 64));
    } else if (data.type === "open" && byPerson) {
      this.#on.open(String(data.key));
    } else if (data.type === "leave" && byPerson) {
      this.#on.leave();
    }
  }
}

/** A pick with only the keys and types that the server takes. */
function checked(given) {
  const text = (key) => String(given[key] ?? "").slice(0, key === "tag" ? 100 : 20000).toWellFormed();
  const count = (value, least) => (Number.isSafeInteger(value) ? Math.max(value, least) : least);
  return {
    ...Object.fromEntries(TEXTS.map((key) => [key, text(key)])),
    unique: given.unique === true,
    length: count(given.length, 0),
    twins: count(given.twins, 1),
    lines: given.lines ? [count(given.lines[0], 1), count(given.lines[1], 1)] : null,
  };
}
