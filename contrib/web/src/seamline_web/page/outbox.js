// Messages that were sent and have not yet joined the conversation.

import { contentOf } from "./attachments.js";
import { fill, h } from "./dom.js";
import { userMessage } from "./messages.js";

export const WAITS = "Waits for the next turn";

export class Outbox {
  element = h(".stack");
  #items = new Map(); // by id, oldest first

  /** Show a message while `deliver()` sends it. */
  async send(id, content, label, deliver) {
    const { bubble } = this.#add(id, content, label, true);
    bubble.ariaBusy = "true";
    try {
      return await deliver();
    } catch (error) {
      this.#take(id);
      throw error;
    } finally {
      bubble.ariaBusy = null;
    }
  }

  /** A plugin may have changed the text, and then the oldest is meant. */
  joined({ role, author, parts }) {
    if (role !== "user" || author !== "user") return;
    const { text } = contentOf(parts);
    const ids = [...this.#items.keys()];
    this.#take(ids.find((id) => this.#items.get(id).text === text) ?? ids[0]);
  }

  /** Show the messages that the server says are waiting. */
  showWaiting(waiting) {
    for (const { id, parts } of waiting) {
      const item = this.#items.get(id) ?? this.#add(id, contentOf(parts), WAITS, false);
      fill(item.label, WAITS);
    }
  }

  /** Take out all but these, and give the user's own with the reason, so that what they wrote is still there to copy. */
  allBut(ids, why) {
    const over = [...this.#items].filter(([id, { bubble }]) => !ids.includes(id) && !bubble.ariaBusy);
    const taken = over.map(([id]) => this.#take(id, why));
    return taken.filter(({ isOwn }) => isOwn).map(({ bubble }) => bubble);
  }

  /** Take out the oldest, marked. */
  undelivered(why) {
    return this.#take([...this.#items.keys()][0], why)?.bubble;
  }

  #add(id, { text, attachments }, said, isOwn) {
    const bubble = userMessage([{ type: "text", text }, ...attachments]);
    bubble.classList.add("queued");
    const item = { bubble, text, isOwn, label: bubble.appendChild(h("small", said)) };
    this.#items.set(id, item);
    this.element.append(bubble);
    return item;
  }

  #take(id, why) {
    const item = this.#items.get(id);
    this.#items.delete(id);
    item?.bubble.remove();
    if (item) fill(item.label, why);
    return item;
  }
}
