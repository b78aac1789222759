// Messages that were sent and have not yet joined the conversation. They join in the order in which they were sent.

import { fill, h } from "./dom.js";
import { userMessage } from "./messages.js";

export class Outbox {
  element = h(".stack");

  /** The bubble is `ariaBusy` until the caller says that the server has it. */
  add({ text, images }, label) {
    const bubble = userMessage([{ type: "text", text }, ...images]);
    bubble.classList.add("queued");
    bubble.ariaBusy = "true";
    bubble.append(h("small", label));
    return this.element.appendChild(bubble);
  }

  joined({ role, author }) {
    if (role === "user" && author === "user") this.element.firstChild?.remove();
  }

  /** The run is over: take out all that it was given. */
  *unread(why) {
    while (this.element.firstChild && !this.element.firstChild.ariaBusy) yield this.undelivered(why);
  }

  /** Take out the oldest, marked, so that what the user wrote is still there to copy. */
  undelivered(why) {
    const bubble = this.element.firstChild;
    if (bubble) fill(bubble.lastChild, why);
    bubble?.remove();
    return bubble;
  }
}
