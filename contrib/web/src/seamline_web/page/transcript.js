// A window on a session's messages. Only the window is fetched and drawn, so a long session costs what a short one does.

import { Aside } from "./asides.js";
import { reporting } from "./dialogs.js";
import { button, fill, h } from "./dom.js";
import { Draft, messageElement, prepareMessages } from "./messages.js";
import { Cards } from "./tool-card.js";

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
  cards = new Cards();
  #asides = new Map();
  #speakers = new Set(); // the runs that have a message here
  #lastSpeaker;
  #first = 0;
  #end = 0;
  #detached = false;
  #pinned = true;
  #source;

  /** `messages(query)` and `asides(query)` fetch them. `agent` is the name that a reply has unless it says otherwise. */
  constructor({ messages, asides, branches, onAppend, agent, signal }) {
    this.#source = { messages, asides, branches, onAppend, agent };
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
    fill(this.#list);
    this.#dropUnseen();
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
    if (message.index >= this.#end) await prepareMessages([message]);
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

  /** Whether a run speaks in the conversation, as the agent does and one that was handed it. */
  isSpeaker(run) {
    return this.#speakers.has(run);
  }

  /** A run's work in the background. If it is new, `place(element)` puts it in the page, unless its call is there. */
  aside({ run_id: run, path, call_id: call }, place = (element) => this.note(element)) {
    const isNested = this.isSpeaker(run);
    const key = isNested ? `${run} ${call}` : run;
    if (!this.#asides.has(key)) {
      const fetchMessages = () => this.#source.asides({ run_id: run, call_id: isNested ? call : null });
      const aside = new Aside(isNested ? [] : path, isNested ? "Further calls" : "Its work", fetchMessages);
      this.#asides.set(key, aside);
      const card = this.cards.latest(call);
      if (card) card.append(aside.element);
      else place(aside.element);
    }
    return this.#asides.get(key);
  }

  /** Add the work in the background that no event has told of. */
  async findAsides() {
    const { messages } = await this.#source.messages({ start: this.#first, limit: Math.max(1, Math.min(this.#end - this.#first, 1000)) });
    for (const message of messages) for (const aside of message.asides) this.aside(aside).moveOn();
  }

  /** Mark the calls that have no result. */
  markOpenCalls(status) {
    if (!this.#detached) for (const card of this.cards.all()) card.mark(status);
  }

  async #fetch(query) {
    const page = await this.#source.messages(query);
    await prepareMessages(page.messages);
    return page;
  }

  /** `before` is who spoke last. A reply has its speaker's name if that is not the agent's, or has changed. */
  #elements(messages, before) {
    const { agent, branches } = this.#source;
    const elements = [];
    for (const message of messages) {
      const { speaker, role, path } = message;
      const named = Boolean(speaker) && (speaker !== agent || path.length > 0 || speaker !== (before ?? agent));
      if (role === "assistant") before = speaker;
      this.#speakers.add(message.run_id);
      const element = messageElement(message, { card: this.cards.get, named, branches });
      if (element) element.dataset.index = message.index;
      if (element) elements.push(element);
      for (const aside of message.asides) this.aside(aside, (loose) => elements.push(loose));
    }
    return elements;
  }

  #append(messages) {
    const fresh = messages.filter(({ index }) => index >= this.#end);
    this.#list.append(...this.#elements(fresh, this.#lastSpeaker));
    this.#lastSpeaker = fresh.findLast(({ role }) => role === "assistant")?.speaker ?? this.#lastSpeaker;
    this.#end += fresh.length;
    fresh.forEach(this.#source.onAppend);
  }

  #dropUnseen() {
    this.cards.dropUnseen();
    for (const [key, aside] of this.#asides) if (!aside.element.isConnected) this.#asides.delete(key);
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
    this.#dropUnseen();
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
