// Where the user writes, attaches images, and stops a run.

import { suggest } from "./commands.js";
import { reporting } from "./dialogs.js";
import { button, fill, h } from "./dom.js";
import { iconButton } from "./icons.js";
import { IMAGE_TYPES, picture, readImage } from "./images.js";

const WORDING = {
  running: ["Steer", "Steer the agent while it works"],
  paused: ["Send", "Or decline, and say what to do instead"],
  idle: ["Send", "Write a message"],
};
const touch = matchMedia("(pointer: coarse)");

export class Composer {
  usage = h("small.gist.usage");
  commands = [];
  #suggestions = h(".stack.suggestions");
  #text = h("textarea", { rows: 1, "aria-label": "Message" });
  #attachments = h(".attachments");
  #submit = h("button.primary");
  #images = [];
  #sending = false;
  #stop;
  #send;

  constructor({ send, stop }) {
    this.#send = send;
    this.#stop = button("Stop", reporting(() => (this.focus(), stop())));
    const attach = reporting(async (files) => {
      for (const file of files) this.#setImages([await readImage(file)], this.#images);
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
    const chooser = h("input", { type: "file", accept: IMAGE_TYPES.join(), multiple: true, hidden: true, onchange: chosen });
    const submit = reporting(() => this.#deliver());
    const handlers = {
      onsubmit: (event) => (event.preventDefault(), submit()),
      ondragover: (event) => event.preventDefault(),
      ondrop: dropped,
      onpaste: dropped,
    };
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || touch.matches) return;
      event.preventDefault();
      submit();
    });
    this.#text.addEventListener("input", () => this.#suggest());
    const actions = h(".actions", iconButton("image", "Attach images", () => chooser.click()), this.usage, this.#stop, this.#submit);
    this.element = h("form.composer", handlers, this.#suggestions, this.#attachments, this.#text, chooser, actions);
    this.setStatus(null);
  }

  get content() {
    return { text: this.#text.value, images: this.#images };
  }

  /** Put this before whatever has been typed since. */
  restore({ text, images }) {
    this.#text.value = [text, this.#text.value].filter(Boolean).join("\n");
    this.#setImages(this.#images, images);
  }

  /** On a touch screen this would raise the keyboard over what the user is reading. */
  focus() {
    if (!touch.matches) this.#text.focus();
  }

  setStatus(status) {
    [this.#submit.textContent, this.#text.placeholder] = WORDING[status] ?? WORDING.idle;
    this.#stop.hidden = !(status in WORDING);
  }

  #suggest() {
    suggest(this.#suggestions, this.commands, this.#text.value, (text) => {
      this.#text.value = text;
      this.#suggest();
      this.#text.focus();
    });
  }

  async #deliver() {
    const { content } = this;
    if (this.#sending || (!content.text.trim() && !content.images.length)) return;
    [this.#sending, this.#text.value] = [true, ""];
    this.#setImages([]);
    this.#suggest();
    try {
      await this.#send(content);
    } catch (error) {
      this.restore(content);
      throw error;
    } finally {
      this.#sending = false;
    }
  }

  #setImages(images, before = []) {
    this.#images = [...before, ...images];
    const remove = (image) => (this.#setImages(this.#images.filter((other) => other !== image)), this.focus());
    const shown = (image) => h("div", picture(image, image.name), iconButton("close", `Remove ${image.name}`, () => remove(image)));
    fill(this.#attachments, this.#images.map(shown));
  }
}
