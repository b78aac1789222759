// A window on a session's messages. Only the window is fetched and drawn, so a long session costs what a short one does.

import { reporting } from "./dialogs.js";
import { button, fill, h } from "./dom.js";
import { Draft, messageElement } from "./messages.js";
import { ToolCard } from "./tool-card.js";

const PAGE = 50;
const MAX_SHOWN = 300;

export class Transcript {
  draft = new Draft();
  /** What comes after the messages: those that wait, questions, and the run's state. */
  foot = h(".stack");
  latest = button("Jump to the latest", reporting(() => this.toEnd()), "latest");
  #list = h(".messages");
  #earlier = button("Show earlier messages", reporting(() => this.#loadEarlier()), "earlier");
  #later = button("Show later messages", reporting(() => this.#loadLater()), "earlier");
  #cards = new Map();
  #first = 0;
  #end = 0;
  #detached = false;
  #pinned = true;
  #fetch;
  #onAppend;

  constructor(fetchMessages, onAppend, signal) {
    [this.#fetch, this.#onAppend] = [fetchMessages, onAppend];
    const content = h(".stack", this.#earlier, this.#list, this.#later, this.draft.element, this.foot);
    this.element = h("section.scroller", { tabindex: 0, "aria-label": "Conversation" }, content);
    let top = 0;
    this.element.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.element;
      // Only moving up lets go of the end: content that grows must not.
      if (scrollHeight - scrollTop - clientHeight < 40) this.#pinned = !this.#detached;
      else if (scrollTop < top) this.#pinned = false;
      top = scrollTop;
      this.#controls();
    });
    // What the user opens must stay where it is, unless it is part of the reply being written.
    this.#list.addEventListener("click", ({ target }) => target.closest("summary") && !this.draft.element.firstChild && this.#letGo());
    const sizes = new ResizeObserver(() => this.#pinned && this.element.scrollTo(0, this.element.scrollHeight));
    sizes.observe(content);
    sizes.observe(this.element);
    signal.addEventListener("abort", () => sizes.disconnect());
    this.#controls();
  }

  /** The index of the first message shown. */
  get first() {
    return this.#first;
  }

  /** Show the last messages, or those around message `at`. */
  async open(at) {
    const { messages, total } = await this.#fetch({ limit: PAGE, start: at == null ? null : Math.max(0, at - 10) });
    this.#cards.clear();
    fill(this.#list);
    this.#first = this.#end = messages[0]?.index ?? total;
    this.#append(messages);
    [this.#detached, this.#pinned] = [this.#end < total, at == null];
    this.#controls();
    const found = at != null && [...this.#list.children].findLast((element) => element.dataset.index <= at);
    if (found) {
      found.classList.add("found");
      found.scrollIntoView({ block: "center" });
    }
  }

  async toEnd() {
    if (this.#detached) await this.open();
    this.#pinned = true;
    this.element.scrollTo(0, this.element.scrollHeight);
    this.#controls();
  }

  /** Take a committed message. A rejoined stream repeats old ones. */
  async add(message) {
    const reading = this.draft.reasoningIsOpen;
    if (message.role === "assistant") this.draft.clear();
    if (message.index > this.#end) await this.catchUp(message.index);
    if (this.#detached || message.index !== this.#end) return;
    this.#append([message]);
    if (reading) this.#list.lastChild.querySelector(".reasoning")?.setAttribute("open", "");
    if (this.#pinned) this.#trim();
  }

  /** Fetch what is missing of the first `count` messages. */
  async catchUp(count) {
    if (this.#detached || count <= this.#end) return;
    if (count - this.#end > MAX_SHOWN) return this.open();
    this.#append((await this.#fetch({ start: this.#end, limit: count - this.#end })).messages);
  }

  /** Show something that is no message, such as a notice. */
  note(element) {
    if (!this.#detached) this.#list.append(element);
  }

  /** A call's card. Calls of children and nested calls are in no message, so their cards stand alone. */
  liveCard(id, name, path) {
    const card = this.#card(id, name, path);
    if (!card.element.parentNode) this.note(card.element);
    return card;
  }

  knownCard(id) {
    return this.#cards.get(id);
  }

  /** Mark the calls that have no result. */
  markOpenCalls(status) {
    if (!this.#detached) for (const card of this.#cards.values()) card.mark(status);
  }

  #card = (id, name, path) => this.#cards.get(id) ?? this.#cards.set(id, new ToolCard(name, path)).get(id);

  #elements(messages) {
    return messages.flatMap((message) => {
      const element = messageElement(message, this.#card);
      if (element) element.dataset.index = message.index;
      return element ?? [];
    });
  }

  #append(messages) {
    const fresh = messages.filter(({ index }) => index >= this.#end);
    this.#list.append(...this.#elements(fresh));
    this.#end += fresh.length;
    fresh.forEach(this.#onAppend);
  }

  async #loadEarlier() {
    const before = this.#first;
    const { messages } = await this.#fetch({ before, limit: PAGE });
    if (before !== this.#first) return;
    const below = this.element.scrollHeight - this.element.scrollTop;
    [this.#first, this.#pinned] = [messages[0]?.index ?? 0, false];
    this.#list.prepend(...this.#elements(messages));
    if (this.#first === 0) this.element.focus({ preventScroll: true });
    this.#controls();
    this.element.scrollTop = this.element.scrollHeight - below;
  }

  async #loadLater() {
    const { messages, total } = await this.#fetch({ start: this.#end, limit: PAGE });
    this.#append(messages);
    this.#detached = this.#end < total;
    this.#controls();
  }

  #trim() {
    if (this.#end - this.#first <= MAX_SHOWN) return;
    const kept = [...this.#list.children].find((element) => element.dataset.index >= this.#end - MAX_SHOWN + PAGE);
    if (!kept) return;
    while (this.#list.firstChild !== kept) this.#list.firstChild.remove();
    for (const [id, card] of this.#cards) if (!card.element.isConnected) this.#cards.delete(id);
    this.#first = Number(kept.dataset.index);
    this.#controls();
  }

  #letGo() {
    this.#pinned = false;
    setTimeout(() => this.element.dispatchEvent(new Event("scroll")), 100);
  }

  #controls() {
    this.#earlier.hidden = this.#first === 0;
    this.#later.hidden = !this.#detached;
    this.draft.element.hidden = this.#detached;
    this.latest.hidden = this.#pinned;
  }
}
