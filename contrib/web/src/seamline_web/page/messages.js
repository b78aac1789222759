// How one message looks, committed or still streaming.

import { content } from "./content.js";
import { fill, fold, h } from "./dom.js";
import { picture } from "./images.js";
import { copyButton, Markdown, markdown } from "./markdown.js";
import { pathLabel } from "./tool-card.js";

const textOf = (parts) => parts.map((part) => (part.type === "text" ? part.text : "")).join("");
const plain = (parts) => parts.map((part) => (part.type === "image" ? picture(part) : h("p", part.text)));

export function userMessage(parts) {
  return h("article.message.user", { "aria-label": "You" }, plain(parts));
}

/** `card(id, name)` gives a call's card. A result whose call is on the page joins that card, and gives null. */
export function messageElement({ role, author, speaker, path, parts, draft }, card) {
  if (role === "tool") {
    const found = card(parts[0].call_id, parts[0].name);
    found.finish(parts[0]);
    return found.element.parentNode ? null : h(".stack", found.element);
  }
  if (role === "user" && (author === "user" || !author)) return userMessage(parts);
  if (role === "user") return fold("details.aside", h("span.gist", `Note from ${author}: ${textOf(parts).slice(0, 200)}`), () => plain(parts));
  const shown = parts.map((part) => {
    if (part.type === "call") return card(part.id, part.name).describe(part.arguments, part.shown).element;
    if (part.type === "image") return picture(part);
    if (part.shown) return content(part.shown);
    if (!part.text?.trim()) return null;
    return part.type === "reasoning" ? fold("details.aside.reasoning", "Reasoning", () => markdown(part.text)) : markdown(part.text);
  });
  const copy = !parts.some((part) => part.type === "call") && textOf(parts) && copyButton(textOf(parts));
  return h("article.message.assistant.stack", { "aria-label": path.length ? speaker : "Agent" }, pathLabel(path), shown, draft && h("p.notice", "Cut short."), copy);
}

/** The reply that is being written. It is drawn once a frame at most, and less often if drawing is slow. */
export class Draft {
  element = h(".draft.stack");
  #text;
  #reasoning;
  #waiting;
  #scheduled = false;
  #notBefore = 0;

  constructor() {
    this.clear();
  }

  get reasoningIsOpen() {
    return Boolean(this.element.querySelector("details[open]"));
  }

  clear() {
    [this.#text, this.#reasoning, this.#waiting] = [null, null, { text: "", reasoning: "" }];
    fill(this.element);
  }

  add(kind, text) {
    this.#waiting[kind] += text;
    if (!this.#scheduled) requestAnimationFrame(() => this.#draw());
    this.#scheduled = true;
  }

  #draw() {
    const began = performance.now();
    if (began < this.#notBefore) return requestAnimationFrame(() => this.#draw());
    const { text, reasoning } = this.#waiting;
    [this.#waiting, this.#scheduled] = [{ text: "", reasoning: "" }, false];
    if (reasoning && !this.#reasoning) {
      this.#reasoning = new Markdown();
      this.element.prepend(h("details.aside", h("summary", "Reasoning"), h(".body", this.#reasoning.element)));
    }
    if (text && !this.#text) this.element.append((this.#text = new Markdown()).element);
    if (reasoning) this.#reasoning.append(reasoning);
    if (text) this.#text.append(text);
    this.#notBefore = began + 8 * (performance.now() - began);
  }
}
