// How one message looks, committed or still streaming.

import { attachment, contentOf, isAttachment } from "./attachments.js";
import { content } from "./content.js";
import { announce, reporting } from "./dialogs.js";
import { badge, fill, fold, h } from "./dom.js";
import { visible } from "./format.js";
import { iconButton } from "./icons.js";
import { GrowingMarkdown, markdown, prepare } from "./markdown.js";

const plain = (parts) => parts.map((part) => (isAttachment(part) ? attachment(part) : h("p", part.text)));

export const isUsers = ({ role, author }) => role === "user" && (author === "user" || !author);

export function userMessage(parts) {
  return h("article.message.user", { "aria-label": "You" }, plain(parts));
}

/** Have the replies' Markdown at hand, so that they have their true height as soon as they are drawn. */
export function prepareMessages(messages) {
  const parts = messages.filter(({ role }) => role === "assistant").flatMap((message) => message.parts);
  const blocks = parts.flatMap((part) => part.shown ?? (part.type === "text" ? { type: "markdown", text: part.text } : []));
  return prepare(blocks.filter(({ type }) => type === "markdown").map(({ text }) => text));
}

/**
 * `card(run, id, name)` gives a call's card. A result whose call is on the page joins that card, and gives null.
 * `named` adds the speaker's name. `branches` gives the message its buttons.
 */
export function messageElement(message, { card, named, branches }) {
  const { role, author, speaker, run_id: run, parts, draft } = message;
  const { text } = contentOf(parts);
  if (role === "tool") {
    const found = card(run, parts[0].call_id, parts[0].name);
    found.finish(parts[0]);
    return found.element.parentNode ? null : h(".stack", found.element);
  }
  if (isUsers(message)) {
    const element = userMessage(parts);
    if (branches) element.append(buttons(message, text, branches));
    return element;
  }
  if (role === "user") return fold("details.aside", h("span.gist", `Note from ${author}: ${text.slice(0, 200)}`), () => plain(parts));
  return h(
    "article.message.assistant.stack",
    { "aria-label": named ? speaker : "Agent" },
    named && h("span.speaker", speaker),
    parts.map((part) => (part.type === "call" ? card(run, part.id, part.name).describe(part).element : replyPart(part))),
    sources(parts),
    draft && h("p.notice", "Cut short."),
    branches && text.trim() && buttons(message, text, branches),
  );
}

function replyPart(part) {
  if (isAttachment(part)) return attachment(part);
  if (part.type === "hosted_use") {
    const summary = [h("code", part.tool), h("span.gist.faint", part.input.slice(0, 200)), badge("hosted")];
    return fold("details.tool", summary, () => [part.input, part.output].map((text) => text && h("pre", { tabindex: 0 }, text)));
  }
  if (part.shown) return content(part.shown);
  if (!part.text?.trim()) return null;
  return part.type === "reasoning" ? fold("details.aside.reasoning", "Reasoning", () => markdown(part.text)) : markdown(part.text);
}

function sources(parts) {
  const cited = new Map(parts.flatMap((part) => part.citations ?? []).map((each) => [each.url || each.title, each]));
  return cited.size > 0 && h("ol.sources", { "aria-label": "Sources" }, [...cited.values()].map(source));
}

function source({ url, title, quote }) {
  const label = visible(title || url || quote);
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) return h("li", { title: quote }, label);
  const link = h("a", { href: url, title: quote || url, target: "_blank", rel: "noopener noreferrer" }, label);
  return h("li", link, " ", h("small", new URL(url).host));
}

function buttons(message, text, branches) {
  const action = (icon, label, act) => iconButton(icon, label, reporting(act));
  return h(
    ".message-actions",
    action("copy", "Copy the message", () => navigator.clipboard.writeText(text).then(() => announce("Copied."))),
    isUsers(message) && action("edit", "Edit and resend", () => branches.edit(message)),
    action("again", "Regenerate", () => branches.regenerate(message.index)),
    action("branch", "Branch from here", () => branches.branch(message)),
  );
}

/** The reply that is being written. */
export class Draft {
  element = h(".draft.stack");
  #growing = {}; // by kind

  get reasoningIsOpen() {
    return Boolean(this.element.querySelector("details[open]"));
  }

  clear() {
    for (const each of Object.values(this.#growing)) each.element.remove();
    this.#growing = {};
    fill(this.element);
  }

  /** `kind` is "text" or "reasoning". */
  add(kind, text) {
    if (!this.#growing[kind]) {
      const { element } = (this.#growing[kind] = new GrowingMarkdown());
      if (kind === "text") this.element.append(element);
      else this.element.prepend(h("details.aside", h("summary", "Reasoning"), h(".body", element)));
    }
    this.#growing[kind].append(text);
  }
}
