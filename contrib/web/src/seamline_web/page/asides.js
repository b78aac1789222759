// Work in the background of the conversation: one run of a sub-agent, a member or a node, or the calls that a call made.

import { fill, h } from "./dom.js";
import { messageElement, prepareMessages } from "./messages.js";
import { Cards, pathLabel } from "./tool-card.js";

export class Aside {
  /** What stays in sight while it is closed, such as its diffs and its own children. */
  notes = h(".stack");
  #gist = h("span.gist");
  #list = h(".messages");
  #writing = h("p.plain");
  #cards = new Cards();
  #drawn = 0;
  #loading = Promise.resolve();
  #details;
  #fetch;

  /** `fetchMessages()` is called only while it is open. */
  constructor(path, label, fetchMessages) {
    this.#fetch = fetchMessages;
    fill(this.#gist, label);
    const summary = h("summary", pathLabel(path), this.#gist);
    this.#details = h("details.aside", { ontoggle: () => this.#refresh() }, summary, h(".body", this.#list, this.#writing));
    this.element = h(".child.stack", this.#details, this.notes);
  }

  /** A piece of the reply that it is writing. */
  write(text) {
    this.#writing.append(text);
    this.#writing.normalize();
    fill(this.#gist, this.#writing.textContent.slice(0, 200));
  }

  /** What it was writing has been stored, or dropped. `doing` says what it does now. */
  moveOn(doing) {
    fill(this.#writing);
    if (doing) fill(this.#gist, doing);
    this.#refresh();
  }

  #refresh() {
    if (this.#details.open) this.#loading = this.#loading.then(() => this.#load()).catch((error) => fill(this.#writing, error.message));
  }

  async #load() {
    const { messages, total } = await this.#fetch();
    const fresh = messages.slice(Math.max(0, messages.length - (total - this.#drawn)));
    await prepareMessages(fresh);
    const skipped = total - this.#drawn - fresh.length;
    if (skipped > 0) this.#list.append(h("p.notice", `${skipped} earlier messages are in the timeline.`));
    this.#list.append(...fresh.flatMap((message) => messageElement(message, { card: this.#cards.get }) ?? []));
    this.#drawn = total;
  }
}
