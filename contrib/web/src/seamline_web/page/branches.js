// Going back in a conversation. Each way opens a fork, so the original stays as it was.

import { contentOf } from "./attachments.js";
import { formDialog } from "./dialogs.js";
import { field, h } from "./dom.js";
import { isUsers } from "./messages.js";

const PAGE = 100;

export class Branches {
  #visit;
  #fetch;

  constructor(visit, fetchMessages) {
    [this.#visit, this.#fetch] = [visit, fetchMessages];
  }

  /** The fork ends with a reply. A user's message goes back to the composer. */
  branch(message) {
    return isUsers(message) ? this.#before(message, "draft") : this.#visit.fork({ keep: message.index + 1 });
  }

  edit(message) {
    const { text, attachments } = contentOf(message.parts);
    const input = h("textarea", { rows: 6, required: !attachments.length }, text);
    const body = field("Your message", input, "It is sent in a new branch. This conversation stays as it is.");
    formDialog({ title: "Edit and resend", body, action: "Resend", submit: () => this.#before(message, "send", { text: input.value }) });
  }

  /** Send again the user's message that led to the message with this index. */
  async regenerate(index) {
    await this.#before(await this.#promptUpTo(index), "send");
  }

  /** Send again the last message that this run read. */
  async retry(run) {
    const prompt = await this.#promptUpTo(null);
    if (prompt.run_id !== run) throw new Error("That run read no message of yours, so there is none to send again.");
    await this.#before(prompt, "send");
  }

  /** Take back the user's last message. */
  async rewind() {
    await this.#before(await this.#promptUpTo(null), "draft");
  }

  /** The fork's view gets the message as news of the type "send" or "draft". */
  async #before(message, type, changes) {
    await this.#visit.fork({ keep: message.index });
    this.#visit.deliver({ type, ...contentOf(message.parts), ...changes });
  }

  async #promptUpTo(index) {
    for (let before = index === null ? null : index + 1; before !== 0; ) {
      const { messages } = await this.#fetch({ before, limit: PAGE });
      const prompt = messages.findLast(isUsers);
      if (prompt) return prompt;
      before = messages[0]?.index ?? 0;
    }
    throw new Error("No message of yours comes before this point.");
  }
}
