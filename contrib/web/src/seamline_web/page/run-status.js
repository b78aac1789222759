// The line under the conversation, which says what the run is doing or how it ended.

import { reporting } from "./dialogs.js";
import { button, fill, h } from "./dom.js";

const SILENCE_MS = 10_000;
const SILENT = "Nothing has come from the model for a while. It may be thinking, or its service may be stuck.";

export class RunStatus {
  element = h(".status", { role: "status" });
  #actions;
  #timer;
  #said;

  /** `actions` has the functions `resume`, `retry` and `stopAndRetry`. */
  constructor(actions) {
    this.#actions = actions;
  }

  /** The run is alive. If it `awaitsModel` and this is not called again soon, the silence is explained. */
  working({ awaitsModel = true, text = "Working…" } = {}) {
    this.#show(text, () => [h("span.pulse"), text]);
    if (awaitsModel) this.#timer = setTimeout(() => this.waiting(SILENT), SILENCE_MS);
  }

  waiting(why) {
    this.#show(why, () => [h("span.pulse"), h("p.grow", why), this.#button("Stop and retry", "stopAndRetry")]);
  }

  /** `act` is the title of a command's run, which has no prompt, and which only its command can go on with. */
  ended(run, act) {
    this.#show(JSON.stringify([run]), () => {
      if (act != null && run && run.status !== "completed") return `The command “${act}” did not complete (${run.status}). ${run.error ?? ""}`;
      const resume = this.#button("Resume", "resume");
      return {
        failed: [h("p.problem.grow", `The run failed. ${run?.error}`), this.#button("Retry", "resume")],
        stopped: [h("p.grow", `The run stopped: ${run?.stop_reason}`), resume],
        interrupted: [h("p.grow", "The run was interrupted before it ended."), resume],
        paused: !run?.questions.length && [h("p.grow", "The run is paused."), resume],
        cancelled: [h("p.grow", "The run was cancelled."), this.#button("Retry", "retry")],
      }[run?.status];
    });
  }

  problem(text, remedy) {
    this.#show(text, () => [h("p.problem.grow", text), remedy]);
  }

  /** What is said already stays, so that a screen reader does not repeat it and its buttons can be pressed. */
  #show(key, build) {
    clearTimeout(this.#timer);
    if (key !== this.#said) fill(this.element, build());
    this.#said = key;
  }

  #button(label, action) {
    return button(label, reporting(this.#actions[action]));
  }
}
