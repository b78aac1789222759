// Turns a run's live events into changes of the transcript.

import { content } from "./content.js";
import { fold, h } from "./dom.js";
import { valueText } from "./format.js";
import { pathLabel, statusOf } from "./tool-card.js";

export class RunEvents {
  #asides = new Set();
  #callers = new Map(); // the asides that made calls, by call id
  #busyCalls = new Set();
  #noticed = new Set();
  #aboveWindow = false;
  #isFromJournal = false; // which tells nothing of tools and children at work
  #counts;
  #run;

  /** `stale()` is called when the panels, the status lines or the usage may have changed. */
  constructor(transcript, outbox, stale) {
    let timer = null;
    const soon = () => (timer ??= setTimeout(() => ((timer = null), stale()), 1000));
    Object.assign(this, { transcript, outbox, stale: soon });
  }

  /** Whether the run can only be waiting for a model, since no tool is at work. */
  get awaitsModel() {
    return this.#busyCalls.size === 0 && !this.#isFromJournal;
  }

  /** A stream starts from the run's beginning. */
  begin(run) {
    [this.#run, this.#counts, this.#aboveWindow] = [run, new Map(), false];
    this.#busyCalls.clear();
    this.#isFromJournal = false;
    this.transcript.draft.clear();
    for (const aside of this.#asides) aside.moveOn();
  }

  async end() {
    this.transcript.draft.clear();
    if (this.#isFromJournal) await this.transcript.findAsides();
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
        if (event.foreground) return transcript.draft.add(event.type, event.text);
        return event.type === "text" && this.#isBackground(event) && this.#aside(event).write(event.text);
      case "discard":
        if (event.foreground) return transcript.draft.clear();
        return this.#isBackground(event) && this.#aside(event).moveOn();
      case "reset":
        this.#isFromJournal = true;
        return transcript.draft.clear();
      case "tool_started":
        this.#busyCalls.add(`${event.run_id} ${event.call_id}`);
        if (!this.#isBackground(event)) return this.#card(event).describe(event).mark("running");
        this.#callers.set(event.call_id, this.#aside(event));
        return this.#aside(event).moveOn(`Calls ${event.name}`);
      case "tool_progress":
        return transcript.cards.find(event.run_id, event.call_id)?.progress(event.text, event.fraction);
      case "tool_finished":
        this.#busyCalls.delete(`${event.run_id} ${event.call_id}`);
        if (this.#isBackground(event)) return this.#aside(event).moveOn(`Called ${event.name}: ${statusOf(event)}`);
        return transcript.cards.find(event.run_id, event.call_id)?.mark(statusOf(event));
      case "refused":
        if (this.#isNew(event)) transcript.note(this.outbox.undelivered(`Refused: ${event.reason}`) ?? h("p.notice", `A message was refused: ${event.reason}`));
        return;
      case "notice":
        return this.#notice(event);
      case "child_finished":
        if (this.#isBackground(event)) this.#aside(event).moveOn();
        return this.stale();
      case "usage":
        return this.stale();
    }
  }

  #isBackground(event) {
    return event.path.length > 0 && !this.transcript.isSpeaker(event.run_id);
  }

  /** A call that another call made is in no message, so its card stands alone. */
  #card({ run_id: run, call_id: id, name }) {
    const card = this.transcript.cards.get(run, id, name);
    if (!card.element.parentNode) this.transcript.note(card.element);
    return card;
  }

  /** A child's child goes under the child. */
  #aside({ run_id, path, parent_call_id: call }) {
    const parent = this.#callers.get(call);
    const aside = this.transcript.aside({ run_id, path, call_id: call }, parent && ((element) => parent.notes.append(element)));
    this.#asides.add(aside);
    return aside;
  }

  #notice(event) {
    this.stale();
    if (event.shown?.length === 0 || !this.#isNew(event)) return;
    const card = this.transcript.cards.find(event.run_id, event.data?.call_id);
    if (card && event.shown?.length === 1 && event.shown[0].type === "diff") return card.showChange(event.shown[0].text);
    if (event.shown && event.parent_call_id && this.#isBackground(event)) return this.#aside(event).notes.append(h(".notice.stack", content(event.shown)));
    if (event.shown) return this.transcript.note(h(".notice.stack", pathLabel(event.path), content(event.shown), facts(event)));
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

/** A notice that is drawn as a line of text opens to all that it holds, such as a workflow's state. */
function facts({ shown, data }) {
  const isSummary = shown.every(({ type }) => type === "text") && Object.values(data ?? {}).some((value) => value && typeof value === "object");
  return isSummary && fold("details.aside", "Details", () => h("pre", { tabindex: 0 }, valueText(data)));
}
