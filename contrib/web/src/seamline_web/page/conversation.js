// A session: sends what the user does to the server, and keeps the page in step with the session's last run.

import { messageBody } from "./attachments.js";
import { Branches } from "./branches.js";
import { isCommand, output, runCommand } from "./commands.js";
import { Composer } from "./composer.js";
import { announce, toast } from "./dialogs.js";
import { button, empty, fill, h } from "./dom.js";
import { SavedDraft } from "./drafts.js";
import { usageText } from "./format.js";
import { ModelChoice } from "./model-choice.js";
import { Outbox, WAITS } from "./outbox.js";
import { PinnedPanels } from "./panels.js";
import { poll } from "./poll.js";
import { goOn, Questions } from "./questions.js";
import { address, go } from "./route.js";
import { RunEvents } from "./run-events.js";
import { RunStatus } from "./run-status.js";
import { sessionMenu } from "./session-menu.js";
import { leftBehind, origin } from "./session-notes.js";
import { Transcript } from "./transcript.js";

const GONE = "This session has been deleted, so nothing more can be sent to it. What you wrote is kept.";
const MAY_REPEAT = "The message has not been sent yet, since the agent could repeat the calls that are listed. Send it if you want that.";

export const conversation = (context) => new Conversation(context).open();

class Conversation {
  #origin = h(".origin");
  #outbox = new Outbox();
  #statusLine = h("small.status-line");
  #following = null;
  #branches;
  #composer;
  #events;
  #model;
  #pinned;
  #questions;
  #status;
  #transcript;
  #welcome;
  #entered;
  #reading;
  #session;
  #run;
  #runsSeen;

  constructor(context) {
    Object.assign(this, context, { id: context.route.session });
    const messages = (query) => this.api.messages(this.id, query);
    const asides = (query) => this.api.asides(this.id, query);
    const branches = (this.#branches = new Branches(this.visit, messages));
    const onAppend = (message) => this.#outbox.joined(message);
    this.#transcript = new Transcript({ messages, asides, branches, onAppend, agent: this.agent.name, signal: this.signal });
    this.#questions = new Questions((verb, body) => this.#goOn(verb, body), this.info.may_approve);
    const retry = () => branches.retry(this.#run.run_id);
    this.#status = new RunStatus({ resume: () => this.#goOn("resume", {}), retry, stopAndRetry: () => this.#stop().then(retry) });
    this.#model = new ModelChoice(context);
    this.#composer = new Composer({
      send: (content, attempt) => this.#submit(content, attempt),
      address: () => this.#addressee(),
      stop: () => this.#stop(),
      saved: this.#draftOf(this.id),
      extras: this.#model.element,
    });
    this.#pinned = new PinnedPanels(this.visit, (blocks) => (this.#show(blocks), this.#read()));
    this.#events = new RunEvents(this.#transcript, this.#outbox, () => this.#following && this.#read().catch(() => {}));
    fill(this.#transcript.foot, this.#outbox.element, this.#questions.element, this.#status.element);
  }

  async open() {
    const dock = h(".dock", this.#transcript.latest, this.#pinned.element, this.#composer.element, this.#statusLine);
    fill(this.root, this.#origin, this.#transcript.element, dock);
    this.#composer.focus();
    this.#entered = this.#enter();
    if (!(await this.#entered) || this.signal.aborted) return;
    this.#listenToPlugins();
    poll(() => this.id && !this.#following && this.#look().catch((error) => this.#trouble(error)), this.signal);
  }

  /** False if the user is taken elsewhere: to the session's own agent, or back by a plugin. */
  async #enter() {
    if (this.id && this.info.agents.length > 1) {
      const { served_by: agent } = await this.api.session(this.id, { brief: true });
      if (this.signal.aborted) return false;
      if (agent !== this.agent.name) {
        location.replace(address({ ...this.route, agent }));
        return false;
      }
    }
    try {
      await this.visit.enter(this.id);
    } catch (error) {
      if (error.status !== 400) throw error;
      toast(error.message, { forNextView: true });
      go(this.visit.isNew ? {} : { session: this.visit.session });
      return false;
    }
    if (this.signal.aborted) return false;
    if (this.id) await this.#load();
    else this.#greet();
    return true;
  }

  async #load() {
    this.title("Loading…");
    await this.#transcript.open(/^\d+$/.test(this.route.at) ? Number(this.route.at) : null);
    await this.#sync();
    if (this.signal.aborted) return;
    this.#addMenu();
    const calls = leftBehind(this.#session);
    if (calls) this.#transcript.note(calls);
  }

  #greet() {
    this.title("New session");
    const lasting = this.agent.durable ? "" : " Its sessions last only until the server stops.";
    this.#welcome = empty("What would you like to do?", `You are talking to ${this.agent.name} (${this.agent.model ?? "no model"}).${lasting}`);
    this.#transcript.note(this.#welcome);
  }

  #draftOf(session) {
    return new SavedDraft(this.info, this.agent.name, session);
  }

  #listenToPlugins() {
    const surroundings = ({ commands, status, panels }) => {
      this.#composer.commands = commands;
      this.#model.show();
      this.#pinned.show(panels);
      fill(this.#statusLine, status.flatMap((line) => (line.title ? [] : line.text)).join(" · "));
    };
    const draft = (content) => (this.#composer.restore(content), this.#composer.focus());
    // A stored message that starts with a slash was no command.
    const send = ({ text, attachments }) => {
      draft({ text: isCommand(text) || text.startsWith("//") ? `/${text}` : text, attachments });
      if (this.#session && leftBehind(this.#session)) toast(MAY_REPEAT);
      else this.#composer.submit();
    };
    const run = (started) => started.session_id === this.visit.session && this.#join(started);
    this.visit.listen({ surroundings, draft, send, run, show: (news) => this.#show(news.content, news.line) }, this.signal);
    this.visit.read().catch(() => {});
  }

  #show(blocks, line) {
    if (blocks.length) this.#transcript.note(output(blocks, line));
  }

  #addMenu() {
    const changed = () => Promise.all([this.#read(), this.sidebar.refresh()]);
    const deleted = () => this.#draftOf(this.id).clear();
    const { api, visit, id } = this;
    fill(this.tools, sessionMenu({ api, visit, id, branches: this.#branches, current: () => this.#session, changed, deleted }));
  }

  // Reading

  /** Gives the session as the newest reading has it. */
  async #read() {
    let reading;
    this.#reading = this.api.session(this.id, { brief: true });
    while (reading !== this.#reading) await (reading = this.#reading);
    const session = (this.#session = await reading);
    if (this.signal.aborted) return session;
    this.title(session.title || "Untitled");
    this.visit.read().catch(() => {});
    fill(this.#composer.usage, usageText(session.usage));
    fill(this.#origin, origin(session));
    this.#composer.element.hidden = Boolean(session.root);
    return session;
  }

  /** The session is read only when its last run has changed. */
  async #look() {
    const runs = JSON.stringify(await this.api.runs({ session_id: this.id, limit: 1 }));
    if (runs === this.#runsSeen || this.#following) return;
    await this.#sync();
    this.#runsSeen = runs;
  }

  /** `ended` is the result of a run that has just ended, which may say more than what is stored. */
  async #sync(ended) {
    const session = await this.#read();
    await this.#transcript.catchUp(session.messages);
    if (this.#following || this.signal.aborted) return;
    this.#outbox.showWaiting(session.waiting);
    const run = ended && ended.run_id === session.run?.run_id && session.run.status !== "running" ? ended : session.run;
    if (run?.status === "running") this.#follow(run);
    else this.#rest(run);
  }

  // Sending

  /** The question that a message would answer. */
  get #asked() {
    const isPaused = !this.#following && this.#run?.status === "paused";
    return isPaused ? this.#run.questions.find(({ kind }) => kind === "input") : undefined;
  }

  /** It is fixed when a message is first sent, so that a repeat can answer no later question. */
  async #addressee() {
    await this.#entered;
    return { session: this.id ?? this.visit.session, run: this.#run?.run_id, question: this.#asked?.id };
  }

  async #submit({ text, attachments }, attempt) {
    await this.#entered;
    if (!isCommand(text)) return this.#send({ text: text.replace(/^\/(?=\/)/, ""), attachments }, attempt);
    if (attachments.length) throw new Error("A command takes no files. Remove them, or send them with a message.");
    // It is not awaited, so that the user can go on writing while it works.
    this.#runCommand(text).catch((error) => {
      toast(error.message);
      if (!this.#composer.content.text) this.#composer.restore({ text });
    });
  }

  async #runCommand(line) {
    await this.#transcript.toEnd();
    const answer = await runCommand(this.visit, line);
    // The command may have moved the user to another session, so whichever view is there gets the answer.
    if (answer) this.visit.show(answer, line);
    await this.visit.read();
  }

  async #send(content, attempt) {
    const limit = this.info.limits.max_body_bytes;
    if (new Blob([content.text, ...content.attachments.map(({ data }) => data)]).size > limit) {
      throw new Error(`The message is over the server's limit of ${(limit / 1e6).toFixed(1)} MB. Shorten it, or attach smaller files.`);
    }
    await this.#transcript.toEnd();
    try {
      const run = await (attempt.question ? this.#answer(content, attempt) : this.#post(content, attempt));
      if (this.visit.session === run.session_id) this.visit.isNew = false;
      if (this.signal.aborted) return;
      if (!this.id && run.session_id !== this.visit.session) return go({ session: run.session_id }); // it was sent before a reload
      if (attempt.isRepeat || !this.#following || run.run_id !== this.#run.run_id) this.#join(run);
    } catch (error) {
      if (error.status !== 404) throw error;
      this.#trouble(error);
      throw Object.assign(new Error("The message was not sent."), { status: 404 });
    }
  }

  #answer({ text, attachments }, { run, question }) {
    if (attachments.length) throw Object.assign(new Error("An answer takes no files. Remove them, or decline the question first."), { status: 400 });
    return this.api.answer(run, { question_id: question, text, wait: false });
  }

  #post(content, { id, session, isRepeat }) {
    const deliver = () => this.api.send(session, { ...messageBody(content), id, is_first: !this.id });
    // A repeat may be in the conversation already.
    if (isRepeat) return deliver();
    // A message that a guardrail is asking about is declined by this one, so it will never join.
    if (!this.#following && this.#run?.questions.some(({ about }) => about === "input")) this.#setAside("Not delivered");
    return this.#outbox.send(id, content, this.#following && WAITS, deliver);
  }

  /** Follow a run that has just begun, which may be the session's first. */
  #join(run) {
    if (!this.id) {
      this.id = run.session_id;
      history.replaceState(null, "", address({ session: this.id }));
      this.#composer.saveIn(this.#draftOf(this.id));
      this.#welcome?.remove();
      this.#addMenu();
    }
    this.#follow({ questions: [], ...run });
  }

  async #stop() {
    await this.api.cancel(this.#run.run_id);
    if (!this.#following) await this.#sync();
    this.sidebar.refresh();
  }

  /** Approve, deny, answer or resume. */
  #goOn(verb, body) {
    return goOn(this.api, this.#run.run_id, verb, body, (run) => (this.#follow(run), this.#composer.focus()));
  }

  // Following

  async #follow(run) {
    this.#following?.abort();
    const following = (this.#following = new AbortController());
    const signal = AbortSignal.any([following.signal, this.signal]);
    this.#run = run;
    const onConnection = (open) => {
      if (open) this.#status.working({ awaitsModel: this.#events.awaitsModel });
      else this.#status.working({ awaitsModel: false, text: "The connection dropped. Rejoining…" });
    };
    this.#events.begin(run.run_id);
    onConnection(true);
    this.#questions.suspend();
    this.#composer.setStatus("running");
    this.sidebar.refresh();
    if (!this.#session) this.#read().catch(() => {});
    try {
      for await (const event of this.api.events(run.run_id, { signal, onConnection })) {
        if (event.type === "finished") {
          await this.#finish(event.result);
        } else if (event.type === "notice" && event.name === "waiting" && event.data?.text) {
          this.#status.waiting(event.data.text); // which holds only until the next event
        } else {
          await this.#events.take(event);
          if (!signal.aborted) onConnection(true);
        }
      }
    } catch (error) {
      if (!signal.aborted) this.#trouble(error);
    }
    if (this.#following === following) this.#following = null;
  }

  async #finish(result) {
    const following = this.#following;
    await this.#events.end();
    if (this.#following !== following) return;
    this.#following = null;
    await this.#sync(result);
    if (this.signal.aborted) return;
    if (result.status === "completed") announce(typeof result.output === "string" ? `Agent: ${result.output.slice(0, 2000)}` : "The run completed.");
    this.sidebar.refresh();
  }

  /** Show a run that is not going on. */
  #rest(run) {
    this.#run = run;
    const paused = run?.status === "paused";
    // A run's own prompt may be waiting for an approval.
    this.#setAside(run?.status === "cancelled" ? "The run ended before it read this" : "Not delivered", paused && run.run_id);
    this.#composer.setStatus(this.#asked ? "asking" : run?.status);
    this.#transcript.markOpenCalls(paused ? "waiting" : "unfinished");
    for (const question of this.#questions.show(paused ? run.questions : [])) announce(`The agent is waiting for you: ${question.reason}`);
    this.#status.ended(run, this.#session.act);
  }

  /** Keep in sight what the user wrote and no run will read, though it is not part of the conversation. */
  #setAside(why, except) {
    const waiting = this.#session?.waiting.map(({ id }) => id) ?? [];
    for (const bubble of this.#outbox.allBut([...waiting, except], why)) this.#transcript.note(bubble);
  }

  #trouble(error) {
    this.#runsSeen = null;
    if (error.status !== 404) return this.#status.problem(error.message);
    const moveOn = () => (this.#composer.saveIn(this.#draftOf(null)), go({}));
    this.#questions.show([]);
    this.#composer.setStatus(null);
    this.#status.problem(GONE, button("Write in a new session", moveOn));
  }
}
