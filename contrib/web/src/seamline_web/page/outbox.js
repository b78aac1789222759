// Messages that were sent and have not yet joined the conversation. They join in the order in which they were sent.

import { fill, h } from "./dom.js";
import { userMessage } from "./messages.js";

export class Outbox {
  element = h(".stack");

  add({ text, images }, label) {
    const bubble = userMessage([{ type: "text", text }, ...images]);
    bubble.classList.add("queued");
    bubble.append(h("small", label));
    return this.element.appendChild(bubble);
  }

  delivered() {
    this.element.firstChild?.remove();
  }

  /** Take out the oldest, marked, so that what the user wrote is still there to copy. */
  undelivered(why) {
    const bubble = this.element.firstChild;
    if (bubble) fill(bubble.lastChild, why);
    bubble?.remove();
    return bubble;
  }
}
