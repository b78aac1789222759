// A session: sends what the user does to the server, and keeps the page in step with the session's last run.

import { isCommand, output, runCommand } from "./commands.js";
import { Composer } from "./composer.js";
import { announce, formDialog, reporting, toast } from "./dialogs.js";
import { button, empty, fill, h } from "./dom.js";
import { usageText, visible } from "./format.js";
import { Outbox } from "./outbox.js";
import { PinnedPanels } from "./panels.js";
import { poll } from "./poll.js";
import { Questions } from "./questions.js";
import { address, go } from "./route.js";
import { RunEvents } from "./run-events.js";
import { sessionMenu } from "./session-menu.js";
import { Transcript } from "./transcript.js";

const unsent = new Map();

export const conversation = (context) => new Conversation(context).open();

class Conversation {
  #status = h(".status", { role: "status" });
  #outbox = new Outbox();
  #questions = new Questions((verb, body) => this.#goOn(verb, body));
  #statusLine = h("small.status-line");
  #composer = new Composer({ send: (content) => this.#submit(content), stop: () => this.#stop() });
  #following = null;
  #readings = 0;
  #pinned;
  #entered;
  #transcript;
  #events;
  #session;
  #run;
  #runsSeen;
  #welcome;
  #drawn;

  constructor(context) {
    Object.assign(this, context, { id: context.route.session });
    this.#transcript = new Transcript((query) => this.api.messages(this.id, query), (message) => this.#outbox.joined(message), this.signal);
    this.#pinned = new PinnedPanels(this.visit, (blocks) => (this.#show(blocks), this.#read()));
    this.#events = new RunEvents(this.#transcript, this.#outbox, () => this.#following && this.#read().catch(() => {}));
    fill(this.#transcript.foot, this.#outbox.element, this.#questions.element, this.#status);
  }

  async open() {
    const key = () => JSON.stringify([this.agent.name, this.id]);
    if (unsent.has(key())) this.#composer.restore(unsent.get(key()));
    this.signal.addEventListener("abort", () => unsent.set(key(), this.#composer.content));
    fill(this.root, this.#transcript.element, h(".dock", this.#transcript.latest, this.#pinned.element, this.#composer.element, this.#statusLine));
    this.#composer.focus();
    if (!(await (this.#entered = this.#enter()))) return;
    if (this.id) {
      this.title("Loading…");
      await this.#transcript.open(/^\d+$/.test(this.route.at) ? Number(this.route.at) : null);
      await this.#sync();
      this.#addMenu();
      this.#tellLeftBehind();
    } else {
      this.title("New session");
      const lasting = this.agent.durable ? "" : " Its sessions last only until the server stops.";
      this.#welcome = empty("What would you like to do?", `You are talking to ${this.agent.name} (${this.agent.model ?? "no model"}).${lasting}`);
      this.#transcript.note(this.#welcome);
    }
    if (this.signal.aborted) return;
    this.#listenToPlugins();
    poll(() => this.id && !this.#following && this.#look().catch((error) => this.#trouble(error)), this.signal);
  }

  /** False if a plugin keeps the user in the session that they come from. */
  async #enter() {
    try {
      await this.visit.enter(this.id);
    } catch (error) {
      if (error.status !== 400) throw error;
      toast(error.message);
      go(this.visit.isNew ? {} : { session: this.visit.session });
      return false;
    }
    return !this.signal.aborted;
  }

  #listenToPlugins() {
    const surroundings = ({ commands, status, panels }) => {
      this.#composer.commands = commands;
      this.#pinned.show(panels);
      fill(this.#statusLine, status.flatMap((line) => (line.title ? [] : line.text)).join(" · "));
    };
    const draft = ({ text }) => (this.#composer.restore({ text, images: [] }), this.#composer.focus());
    const run = (started) => started.session_id === this.visit.session && this.#join(started);
    this.visit.listen({ surroundings, draft, run, show: (news) => this.#show(news.content, news.line) }, this.signal);
    this.visit.read().catch(() => {});
  }

  #show(blocks, line) {
    if (blocks.length) this.#transcript.note(output(blocks, line));
  }

  /** Until a fork has had a run of its own. */
  #tellLeftBehind() {
    const { left_behind: calls = [], run } = this.#session ?? {};
    if (run || !calls.length) return;
    const list = h("ul", calls.map((call) => h("li", visible(call))));
    this.#transcript.note(h(".notice", h("p", "These calls came after this point. What they did has not been undone:"), list));
  }

  #addMenu() {
    const changed = () => Promise.all([this.#read(), this.sidebar.refresh()]);
    fill(this.tools, sessionMenu(this.api, this.visit, this.id, () => this.#session, changed));
  }

  /** Gives the session, or null if something newer overtook this reading. */
  async #read() {
    const reading = ++this.#readings;
    const session = await this.api.session(this.id);
    if (reading !== this.#readings || this.signal.aborted) return null;
    this.#session = session;
    this.title(session.title || "Untitled");
    this.visit.read().catch(() => {});
    fill(this.#composer.usage, usageText(session.usage));
    return session;
  }

  /** Reading a long session costs the server far more than listing its runs, so read it only when they have changed. */
  async #look() {
    const runs = JSON.stringify(await this.api.runs({ session_id: this.id }));
    if (runs === this.#runsSeen || this.#following) return;
    await this.#sync();
    this.#runsSeen = runs;
  }

  async #sync() {
    const session = await this.#read();
    if (session) await this.#transcript.catchUp(session.messages);
    if (!session || this.#following) return;
    if (session.run?.status === "running") this.#follow(session.run);
    else this.#rest(session.run);
  }

  async #submit({ text, images }) {
    await this.#entered;
    if (!isCommand(text)) return this.#send({ text: text.replace(/^\/(?=\/)/, ""), images });
    if (images.length) throw new Error("A command takes no images. Remove them, or send them with a message.");
    // It is not awaited, so that the user can go on writing while it works.
    this.#runCommand(text).catch((error) => {
      toast(error.message);
      if (!this.#composer.content.text) this.#composer.restore({ text, images });
    });
  }

  async #runCommand(line) {
    await this.#transcript.toEnd();
    const answer = await runCommand(this.visit, line);
    // The command may have moved the user to another session, so whichever view is there gets the answer.
    if (answer) this.visit.show(answer, line);
    await this.visit.read();
  }

  async #send(content) {
    const [message, images] = [content.text, content.images.map(({ data }) => data)];
    const limit = this.info.limits.max_body_bytes;
    if (new Blob([message, ...images]).size > limit) {
      throw new Error(`The message is over the server's limit of ${(limit / 1e6).toFixed(1)} MB. Shorten it, or attach smaller images.`);
    }
    await this.#transcript.toEnd();
    // A message that a guardrail is asking about is declined by this one, so it will never join.
    if (!this.#following && this.#run?.questions.some(({ about }) => about === "input")) this.#setAside("Not delivered");
    const bubble = this.#outbox.add(content, this.#following && "Waits for the next turn");
    try {
      if (this.#following && (await this.#steer({ message, images }))) return;
      const options = { images, session_id: this.id ?? this.visit.session, wait: false, on_paused: this.#run?.status === "paused" ? "deny" : "raise" };
      const run = await this.api.chat(message, options);
      if (this.visit.session === run.session_id) this.visit.isNew = false;
      if (!this.signal.aborted) this.#join(run);
    } catch (error) {
      bubble.remove();
      throw error;
    } finally {
      bubble.ariaBusy = null;
    }
  }

  /** Follow a run that has just begun, which may be the session's first. */
  #join(run) {
    if (!this.id) {
      this.id = run.session_id;
      history.replaceState(null, "", address({ session: this.id }));
      this.#welcome?.remove();
      this.#addMenu();
    }
    this.#follow({ questions: [], ...run });
  }

  /** False if the run ended first. */
  async #steer(body) {
    try {
      return Boolean(await this.api.steer(this.#run.run_id, body));
    } catch (error) {
      if (error.status === 409) return false;
      throw error;
    }
  }

  async #stop() {
    await this.api.cancel(this.#run.run_id);
    if (!this.#following) await this.#sync();
    this.sidebar.refresh();
  }

  /** Approve, deny, answer or resume. */
  async #goOn(verb, body) {
    try {
      this.#follow(await this.api[verb](this.#run.run_id, { ...body, wait: false }));
      this.#composer.focus();
    } catch (error) {
      if (error.code !== "policy_changed") throw error;
      const submit = () => this.#goOn(verb, { ...body, allow_changed: true });
      formDialog({ title: "The agent has changed", body: h("pre", error.message), action: "Resume anyway", submit });
    }
  }

  async #follow(run) {
    this.#following?.abort();
    const following = (this.#following = new AbortController());
    const signal = AbortSignal.any([following.signal, this.signal]);
    [this.#run, this.#drawn] = [run, null];
    let said;
    const say = (text) => {
      if (text !== said) fill(this.#status, h("span.pulse"), text);
      said = text;
    };
    const onConnection = (open) => say(open ? "Working…" : "The connection dropped. Rejoining…");
    onConnection(true);
    this.#questions.suspend();
    this.#composer.setStatus("running");
    this.#events.begin(run.run_id);
    this.sidebar.refresh();
    if (!this.#session) this.#read().catch(() => {});
    try {
      for await (const event of this.api.events(run.run_id, { signal, onConnection })) {
        // The news of a silent model holds only until the next event.
        const wait = event.type === "notice" && event.name === "waiting" && event.data?.text;
        say(wait || "Working…");
        if (event.type === "finished") await this.#finish(event, signal);
        else if (!wait) await this.#events.take(event);
      }
    } catch (error) {
      if (!signal.aborted) this.#trouble(error);
    }
    if (this.#following === following) this.#following = null;
  }

  async #finish({ result }, signal) {
    this.#transcript.draft.clear();
    const session = (await this.#read()) ?? this.#session;
    if (signal.aborted) return;
    await this.#transcript.catchUp(session?.messages ?? 0);
    this.#following = null;
    if (result.status === "completed") announce(typeof result.output === "string" ? `Agent: ${result.output.slice(0, 2000)}` : "The run completed.");
    this.#rest(result);
    this.sidebar.refresh();
  }

  /** Show a run that is not going on. */
  #rest(run) {
    this.#run = run;
    const paused = run?.status === "paused";
    if (!paused) this.#setAside(run?.stop_kind === "guardrail" ? "Not delivered" : "The run ended before it read this");
    const key = JSON.stringify(run);
    if (key === this.#drawn) return;
    this.#drawn = key;
    this.#composer.setStatus(run?.status);
    this.#transcript.markOpenCalls(paused ? "waiting" : "unfinished");
    for (const question of this.#questions.show(paused ? run.questions : [])) announce(`The agent is waiting for you: ${question.reason}`);
    const resume = button("Resume", reporting(() => this.#goOn("resume", {})));
    const endings = {
      failed: [h("p.problem.grow", `The run failed. ${run?.error}`), resume],
      stopped: [h("p.grow", `The run stopped: ${run?.stop_reason}`), resume],
      interrupted: [h("p.grow", "The run was interrupted before it ended."), resume],
      paused: !run?.questions.length && [h("p.grow", "The run is paused."), resume],
      cancelled: "The run was cancelled.",
    };
    // A command's run has no prompt, and only its command can go on with it.
    const act = this.#session?.act;
    if (act != null && run.status !== "completed") fill(this.#status, `The command “${act}” did not complete (${run.status}). ${run.error ?? ""}`);
    else fill(this.#status, endings[run?.status]);
  }

  /** Keep in sight what the user wrote, though it is not part of the conversation. */
  #setAside(why) {
    for (const bubble of this.#outbox.unread(why)) this.#transcript.note(bubble);
  }

  #trouble(error) {
    if (this.#drawn !== error.message) fill(this.#status, h("p.problem.grow", error.message));
    [this.#drawn, this.#runsSeen] = [error.message, null];
  }
}
