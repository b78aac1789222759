// This tab's visit to an agent, through which plugins' commands and panels work and reach the user.

import { toast } from "./dialogs.js";
import { poll } from "./poll.js";
import { askDialog, questionDialog } from "./questions.js";
import { go } from "./route.js";

const BUSY_POLL_MS = 250;

export class Visit {
  /** The session that the server has this tab in, and whether that has yet to have a run. */
  session;
  isNew;
  /** The commands, status lines and panels, as last read. */
  surroundings = { commands: [], status: [], panels: [] };
  #api;
  #opened;
  #seen = 0;
  #waiting = []; // news that no view has taken yet
  #listener = {};
  #dialogs = new Map();
  #ownMoves = 0;
  #fetching = Promise.resolve();
  #readings = 0;

  /** `changed()` is called when the surroundings have been read. The visit ends when `signal` aborts. */
  constructor(api, session, changed, signal) {
    Object.assign(this, { session, isNew: !session, agent: api.agent, changed, signal });
    this.#api = api;
    poll(() => this.#fetchNews().catch(() => {}), signal);
    signal.addEventListener("abort", () => this.#end());
    addEventListener("pagehide", () => this.#end(), { signal });
  }

  /** `listener` has a function for each type of news that a view can take. The rest waits for another view. */
  listen(listener, signal) {
    this.#listener = listener;
    signal.addEventListener("abort", () => this.#listener === listener && (this.#listener = {}));
    for (const news of this.#waiting.splice(0)) this.deliver(news);
  }

  /** Throws if a plugin keeps the user in the present session. */
  async enter(session) {
    await this.#id();
    if (session ? session === this.session : this.isNew) return;
    this.#ownMoves++;
    try {
      await this.#attended(["move"], { session_id: session });
    } catch (error) {
      this.#ownMoves--;
      throw error;
    }
  }

  /** The page follows into the copy when the news says so. */
  fork = (body) => this.#attended(["fork"], body);
  chooseModel = (model) => this.#attended(["model"], { model });
  command = async (line) => (await this.#attended(["commands"], { line })).content;
  perform = async (panel, body) => (await this.#attended(["panels", panel], body)).content;
  panel = (name, q) => this.#request("GET", ["panels", name], { query: { q } });

  show(content, line) {
    this.deliver({ type: "show", content, line });
  }

  async read() {
    const reading = ++this.#readings;
    const surroundings = await this.#request("GET", []);
    if (reading !== this.#readings) return;
    this.surroundings = surroundings;
    this.changed();
    this.#listener.surroundings?.(surroundings);
    await this.#fetchNews();
  }

  #id() {
    this.signal.throwIfAborted();
    this.#opened ??= this.#api.json("POST", ["visits"], { body: { session_id: this.session } }).then(
      (visit) => {
        [this.session, this.#seen] = [visit.session_id, 0];
        return visit.visit_id;
      },
      (error) => {
        this.#opened = null;
        throw error;
      },
    );
    return this.#opened;
  }

  /** A visit that has ended, as after a restart, is begun again in the same session. */
  async #request(method, path, options) {
    const opened = this.#id();
    try {
      return await this.#api.json(method, ["visits", await opened, ...path], options);
    } catch (error) {
      if (error.code !== "no_visit" || this.signal.aborted) throw error;
      if (this.#opened === opened) this.#opened = null;
      for (const dialog of this.#dialogs.values()) dialog.dismiss();
      // The new visit's news is numbered from the start.
      return this.#api.json(method, ["visits", await this.#id(), ...path], path[0] === "news" ? {} : options);
    }
  }

  /** A request during which a plugin may show or ask something. */
  async #attended(path, body) {
    const timer = setInterval(() => this.#fetchNews().catch(() => {}), BUSY_POLL_MS);
    try {
      return await this.#request("POST", path, { body });
    } finally {
      clearInterval(timer);
      await this.#fetchNews().catch(() => {});
    }
  }

  /** One at a time, so that each item is taken once and in order. */
  #fetchNews() {
    const fetch = async () => {
      const { news } = await this.#request("GET", ["news"], { query: { after: this.#seen } });
      for (const item of news) {
        this.#seen = item.number;
        this.#take(item);
      }
    };
    return (this.#fetching = this.#fetching.then(fetch, fetch));
  }

  #take(news) {
    const answer = (body) => this.#request("POST", ["answers", news.id], { body }).then(() => this.#fetchNews());
    switch (news.type) {
      case "ask":
        return this.#dialogs.set(news.id, askDialog(news, answer));
      case "question":
        return this.#dialogs.set(news.id, questionDialog(news.question, answer));
      case "dismiss":
        this.#dialogs.get(news.id)?.dismiss();
        return this.#dialogs.delete(news.id);
      case "problem":
        return toast(news.text);
      case "session":
        return this.#moved(news);
      case "refresh":
        this.read().catch(() => {});
        return this.#listener.refresh?.();
      case "run":
        this.isNew &&= news.session_id !== this.session;
    }
    this.deliver(news);
  }

  #moved({ session_id: session, is_new: isNew }) {
    [this.session, this.isNew, this.#waiting] = [session, isNew, []];
    if (this.#ownMoves > 0) return this.#ownMoves--;
    this.#listener = {}; // what follows is for the next view
    go(isNew ? {} : { session });
  }

  /** Give news to the present view or, if that takes none of its type, to a later one. */
  deliver(news) {
    if (this.#listener[news.type]) this.#listener[news.type](news);
    else this.#waiting.push(news);
  }

  #end() {
    const opened = this.#opened;
    this.#opened = null;
    for (const dialog of this.#dialogs.values()) dialog.dismiss();
    opened?.then((id) => this.#api.json("DELETE", ["visits", id], { keepalive: true })).catch(() => {});
  }
}
