// What was written and has not reached the server. It outlasts a reload.

import { stored } from "./preferences.js";

export class SavedDraft {
  #words;
  #files;
  #attachments;

  /** Without a session, it is the draft of the agent's next one. */
  constructor({ tenant, owner, user }, agent, session) {
    const place = JSON.stringify([tenant, owner, user, session ?? { agent }]);
    this.#words = stored(`draft ${place}`);
    this.#files = stored(`attachments ${place}`);
  }

  /** `attempt` is there if the draft was sent and no answer came. */
  load() {
    const { text = "", attempt = null } = JSON.parse(this.#words.get() || "{}");
    return { text, attempt, attachments: JSON.parse(this.#files.get() || "[]") };
  }

  save({ text, attempt, attachments }) {
    this.#words.set(text || attachments.length ? JSON.stringify({ text, attempt }) : "");
    if (attachments === this.#attachments) return; // they are too large to write at each key
    this.#attachments = attachments;
    this.#files.set(""); // or else the old ones would come back, if the new ones do not fit
    if (attachments.length) this.#files.set(JSON.stringify(attachments));
  }

  clear() {
    this.save({ text: "", attachments: [] });
  }
}
