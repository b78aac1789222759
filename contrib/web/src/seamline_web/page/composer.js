// Where the user writes, attaches files, and stops a run.

import { attachment, readAttachment } from "./attachments.js";
import { suggest } from "./commands.js";
import { reporting } from "./dialogs.js";
import { button, fill, h } from "./dom.js";
import { iconButton } from "./icons.js";

const WORDING = {
  running: ["Steer", "Steer the agent while it works"],
  asking: ["Send", "Write your answer"],
  paused: ["Send", "Or decline, and say what to do instead"],
  idle: ["Send", "Write a message"],
};
const touch = matchMedia("(pointer: coarse)");

export class Composer {
  usage = h("small.gist.usage");
  commands = [];
  #suggestions = h(".stack.suggestions");
  #text = h("textarea", { rows: 1, "aria-label": "Message" });
  #tray = h(".attachments");
  #submit = h("button.primary");
  #attachments = [];
  #attempt = null;
  #sending = false;
  #saved;
  #stop;
  #send;
  #address;

  /**
   * `send(content, attempt)` delivers a message. `attempt` is what `address()` gave, with a random `id`. When a message
   * got no answer and is sent again, it is the same but for `isRepeat`, so that the server can take it just once.
   */
  constructor({ send, address, stop, saved, extras }) {
    [this.#send, this.#address, this.#saved] = [send, address, saved];
    this.#stop = button("Stop", reporting(() => (this.focus(), stop())));
    const attach = reporting(async (files) => {
      for (const file of files) {
        const part = await readAttachment(file);
        this.#set(this.#text.value, [...this.#attachments, part]);
      }
    });
    function chosen() {
      attach([...chooser.files]);
      chooser.value = "";
    }
    function dropped(event) {
      const { files } = event.clipboardData ?? event.dataTransfer;
      if (!files.length || event.clipboardData?.getData("text/plain")) return;
      event.preventDefault();
      attach([...files]);
    }
    const chooser = h("input", { type: "file", multiple: true, hidden: true, onchange: chosen });
    const handlers = {
      onsubmit: (event) => (event.preventDefault(), this.submit()),
      ondragover: (event) => event.preventDefault(),
      ondrop: dropped,
      onpaste: dropped,
    };
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || touch.matches) return;
      event.preventDefault();
      this.submit();
    });
    this.#text.addEventListener("input", () => this.#changed());
    const actions = h(".actions", iconButton("attach", "Attach files", () => chooser.click()), extras, this.usage, this.#stop, this.#submit);
    this.element = h("form.composer", handlers, this.#suggestions, this.#tray, this.#text, chooser, actions);
    this.setStatus(null);
    const draft = saved.load();
    this.#attempt = draft.attempt;
    this.restore(draft);
  }

  get content() {
    return { text: this.#text.value, attachments: this.#attachments };
  }

  submit = reporting(() => this.#deliver());

  /** Put this before whatever has been typed since. */
  restore({ text, attachments = [] }) {
    this.#set([text, this.#text.value].filter(Boolean).join("\n"), [...attachments, ...this.#attachments]);
  }

  /** Keep the draft elsewhere from now on, as when the session has got its id. */
  saveIn(saved) {
    this.#saved.clear();
    this.#saved = saved;
    this.#changed();
  }

  /** On a touch screen this would raise the keyboard over what the user is reading. */
  focus() {
    if (!touch.matches) this.#text.focus();
  }

  setStatus(status) {
    [this.#submit.textContent, this.#text.placeholder] = WORDING[status] ?? WORDING.idle;
    this.#stop.hidden = !(status in WORDING);
  }

  async #deliver() {
    const { content } = this;
    if (this.#sending || (!content.text.trim() && !content.attachments.length)) return;
    this.#sending = true;
    this.#set("", []);
    try {
      const sameness = JSON.stringify([content.text.trim(), content.attachments.map(({ name, data }) => [name, data.length])]);
      const isRepeat = this.#attempt?.sameness === sameness;
      this.#attempt = isRepeat ? { ...this.#attempt, isRepeat } : { ...(await this.#address()), id: randomId(), sameness };
      this.#saved.save({ ...content, attempt: this.#attempt });
      await this.#send(content, this.#attempt);
      this.#attempt = null;
    } catch (error) {
      // A 401 or a 429 does not tell whether an earlier try was taken. After any other 4xx, the server has not taken it.
      if (error.status >= 400 && error.status < 500 && !([401, 429].includes(error.status) && this.#attempt?.isRepeat)) this.#attempt = null;
      this.restore(content);
      throw error;
    } finally {
      this.#sending = false;
      this.#changed();
    }
  }

  #set(text, attachments) {
    this.#text.value = text;
    this.#attachments = attachments;
    const remove = (part) => (this.#set(this.#text.value, attachments.filter((other) => other !== part)), this.focus());
    const shown = (part) => h("div", attachment(part), iconButton("close", `Remove ${part.name ?? "the image"}`, () => remove(part)));
    fill(this.#tray, attachments.map(shown));
    this.#changed();
  }

  #changed() {
    suggest(this.#suggestions, this.commands, this.#text.value, (text) => (this.#set(text, this.#attachments), this.#text.focus()));
    if (this.#sending) return; // the message under way stays saved until the server has it
    if (!this.#text.value && !this.#attachments.length) this.#attempt = null;
    this.#saved.save({ ...this.content, attempt: this.#attempt });
  }
}

function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
