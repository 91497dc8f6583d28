// The drafts. Each change stays in the browser's storage until the server has it.

export class Drafts {
  #unsaved = {}; // by id; null for one that is discarded
  #confirming = new Map(); // saved, and not yet seen in a state from the server
  #saved = [];
  #queue = Promise.resolve();
  #key = null;
  #call;

  constructor(call) {
    this.#call = call;
  }

  get all() {
    const drafts = new Map(this.#saved.map((draft) => [draft.id, draft]));
    for (const [id, draft] of [...this.#confirming, ...Object.entries(this.#unsaved)]) {
      drafts.set(id, draft && { ...draft, anchor: drafts.get(id)?.anchor });
    }
    return [...drafts.values()].filter(Boolean);
  }

  /** Take the drafts of a state from the server. */
  follow({ key, drafts }) {
    if (!this.#key) this.#unsaved = JSON.parse(localStorage.getItem((this.#key = key)) ?? "{}");
    this.#saved = drafts;
    for (const [id, mine] of this.#confirming) {
      const theirs = drafts.find((draft) => draft.id === id);
      const agrees = theirs?.text === mine?.text && theirs?.suggestion === mine?.suggestion;
      if (agrees) this.#confirming.delete(id);
    }
  }

  put(id, draft) {
    this.#unsaved[id] = draft && { ...draft, anchor: undefined };
    this.#store();
  }

  /** Give the server all changes, in order. Rejects with the first one's cause if any fails. */
  flush() {
    const save = async () => {
      let failure = null;
      for (const [id, draft] of Object.entries(this.#unsaved)) {
        try {
          await (draft ? this.#call("save", draft) : this.#call("discard", { ids: [id] }));
        } catch (error) {
          failure ??= error;
          continue;
        }
        this.#confirming.set(id, draft);
        if (this.#unsaved[id] === draft) delete this.#unsaved[id];
        this.#store();
      }
      this.follow({ drafts: this.#saved });
      if (failure) throw failure;
    };
    return (this.#queue = this.#queue.then(save, save));
  }

  async send() {
    const ids = this.all.map((draft) => draft.id);
    await this.flush();
    await this.#call("send", { ids });
    for (const id of ids) this.#confirming.set(id, null);
  }

  #store() {
    localStorage.setItem(this.#key, JSON.stringify(this.#unsaved));
  }
}

export const hasWords = (draft) => Boolean(draft.text.trim()) || draft.suggestion !== null;
