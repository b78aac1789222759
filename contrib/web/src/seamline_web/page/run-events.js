// Turns a run's live events into changes of the transcript.

import { content } from "./content.js";
import { h } from "./dom.js";
import { Draft } from "./messages.js";
import { pathLabel } from "./tool-card.js";

export class RunEvents {
  #children = new Map();
  #noticed = new Set();
  #aboveWindow = false;
  #counts;
  #run;

  /** `stale()` is called when the panels, the status lines or the usage may have changed. */
  constructor(transcript, outbox, stale) {
    let timer = null;
    const soon = () => (timer ??= setTimeout(() => ((timer = null), stale()), 1000));
    Object.assign(this, { transcript, outbox, stale: soon });
  }

  /** A stream starts from the run's beginning. */
  begin(run) {
    [this.#run, this.#counts, this.#aboveWindow] = [run, new Map(), false];
    this.transcript.draft.clear();
    for (const draft of this.#children.values()) draft.clear();
  }

  async take(event) {
    const { transcript } = this;
    if (this.#aboveWindow && event.type !== "message") return;
    switch (event.type) {
      case "message":
        this.#aboveWindow = event.message.index < transcript.first;
        if (event.message.role === "tool") this.stale();
        return transcript.add(event.message);
      case "text":
      case "reasoning":
        return this.#draft(event).add(event.type, event.text);
      case "discard":
        return this.#draft(event).clear();
      case "reset":
        return transcript.draft.clear();
      case "tool_started":
        if (event.path.length) this.#children.get(this.#key(event))?.add("text", "\n\n");
        return transcript.liveCard(event.call_id, event.name, event.path).describe(event.arguments, event.shown).mark("running");
      case "tool_progress":
        return transcript.knownCard(event.call_id)?.progress(event.text, event.fraction);
      case "tool_finished": {
        const card = event.path.length ? transcript.liveCard(event.call_id, event.name, event.path) : transcript.knownCard(event.call_id);
        return card?.mark(event.is_error ? "error" : "done");
      }
      case "refused":
        if (this.#isNew(event)) transcript.note(this.outbox.undelivered(`Refused: ${event.reason}`) ?? h("p.notice", `A message was refused: ${event.reason}`));
        return;
      case "notice":
        return this.#notice(event);
      case "usage":
      case "child_finished":
        return this.stale();
    }
  }

  #key(event) {
    return event.run_id;
  }

  #draft(event) {
    if (event.foreground) return this.transcript.draft;
    const key = this.#key(event);
    if (!this.#children.has(key)) {
      const draft = this.#children.set(key, new Draft()).get(key);
      this.transcript.note(h("details.aside.child", h("summary", pathLabel(event.path), "What it wrote"), h(".body", draft.element)));
    }
    return this.#children.get(key);
  }

  #notice(event) {
    this.stale();
    if (event.shown?.length === 0 || !this.#isNew(event)) return;
    if (event.shown) return this.transcript.note(h(".notice.stack", pathLabel(event.path), content(event.shown)));
    const text = event.data?.text ?? event.data?.message ?? event.data?.error ?? event.name.replaceAll("_", " ");
    this.transcript.note(h("p.notice", pathLabel(event.path), ` ${event.plugin}: ${text}`));
  }

  /** False for what an earlier stream of this run has shown. */
  #isNew(event) {
    const key = JSON.stringify([this.#run, event]);
    this.#counts.set(key, (this.#counts.get(key) ?? 0) + 1);
    const occurrence = key + this.#counts.get(key);
    return !this.#noticed.has(occurrence) && Boolean(this.#noticed.add(occurrence));
  }
}
