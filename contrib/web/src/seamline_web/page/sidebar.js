// The agent, its sessions, and the way to the other views.

import { formDialog } from "./dialogs.js";
import { badge, button, fill, h } from "./dom.js";
import { SavedDraft } from "./drafts.js";
import { iconButton } from "./icons.js";
import { poll } from "./poll.js";
import { theme } from "./preferences.js";
import { address, go, here } from "./route.js";
import { hitsBySession, sessionGroups } from "./session-list.js";

const PAGE = 50;
const MAX_HITS = 1000;

export class Sidebar {
  #list = h("nav.sessions", { "aria-label": "Sessions" });
  #places = h("nav.places", { "aria-label": "Agent" });
  #search = h("input.grow", { type: "search", placeholder: "Search sessions", "aria-label": "Search sessions", maxlength: 200 });
  #select = button("Select", () => this.#choose(this.#chosen ? null : new Set()), "quiet");
  #delete = button("", () => this.#deleteChosen(), "danger");
  #waiting = badge("waiting");
  #chosen = null; // the ids of the sessions that are ticked, while the user is selecting
  #pages = 1;
  #asked = 0;
  #found = {};
  #agents;
  #api;
  #info;
  #drawn;
  #placesDrawn;

  constructor(info, { close, signOut }, signal) {
    this.#info = info;
    const options = info.agents.map(({ name }) => h("option", { value: name }, name));
    const onchange = ({ target }) => go({ agent: target.value, panel: here().panel, view: here().session ? null : here().view });
    this.#agents = h("select", { "aria-label": "Agent", hidden: options.length < 2, onchange }, options);
    let typing;
    this.#search.addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(() => ((this.#pages = 1), (this.#chosen = null), this.refresh()), 200);
    });
    const brand = h(
      ".brand",
      h("img", { src: "icon.svg", alt: "" }),
      h("span.grow", "Seamline"),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("leave", "Sign out", signOut),
      iconButton("close", "Close the menu", close),
    );
    const start = button("New session", () => go({}), "primary");
    // A link to where the user already is changes no address, but must still close the drawer.
    const onclick = ({ target }) => target.closest("a")?.hash === location.hash && close();
    this.#delete.hidden = this.#waiting.hidden = true;
    this.element = h("aside.sidebar", { onclick }, brand, this.#agents, start, h(".finder", this.#search, this.#select), this.#list, this.#delete, this.#places);
    poll(() => this.#search.value.trim() || this.refresh(), signal);
  }

  show(api) {
    if (api.agent !== this.#api?.agent) [this.#pages, this.#search.value, this.#chosen] = [1, "", null];
    this.#api = api;
    this.#agents.value = api.agent;
    this.#agents.hidden &&= this.#agents.selectedIndex >= 0;
    this.refresh();
  }

  showPlaces(panels) {
    const places = [
      [address({ view: "inbox" }), ["Inbox ", this.#waiting]],
      [address({ view: "runs" }), "Runs"],
      ...panels.filter(({ pinned }) => !pinned).map(({ name, title }) => [address({ panel: name }), title]),
    ];
    if (this.#info.staff) places.push([address({ view: "seams" }), "Seams and plugins"]);
    const key = JSON.stringify([places, location.hash]);
    if (key === this.#placesDrawn) return;
    this.#placesDrawn = key;
    const current = address({ panel: here().panel, view: here().view });
    fill(this.#places, places.map(([href, label]) => h("a", { href, "aria-current": href === current && "page" }, label)));
  }

  async refresh() {
    const [asked, words] = [++this.#asked, this.#search.value.trim()];
    const fetching = words ? this.#api.search(words, { limit: Math.min(this.#pages * PAGE, MAX_HITS) }) : this.#sessions();
    const found = await fetching.catch((error) => ({ error: error.message }));
    if (asked !== this.#asked) return;
    this.#found = found;
    if (found.sessions) this.#waiting.hidden = !found.sessions.some(({ status }) => status === "paused" || status === "interrupted");
    this.#draw();
  }

  #draw() {
    const [{ hits, sessions, more, error }, chosen] = [this.#found, this.#chosen];
    fill(this.#select, chosen ? "Done" : "Select");
    this.#select.hidden = !chosen && !sessions?.length;
    fill(this.#delete, `Delete ${chosen?.size} selected`);
    this.#delete.hidden = !chosen?.size;
    const key = JSON.stringify([this.#found, chosen && [...chosen], location.hash, new Date().toDateString()]);
    if (key === this.#drawn) return;
    this.#drawn = key;
    const focused = this.#list.contains(document.activeElement) && document.activeElement;
    const agents = this.#info.agents.map(({ name }) => name);
    let rows = h("p.faint", { role: "status" }, error ?? (hits ? "Nothing matches." : "No sessions yet."));
    if (hits?.length) rows = hitsBySession(hits);
    if (sessions?.length) rows = sessionGroups(sessions, { agents, chosen, onChoice: () => this.#draw() });
    fill(this.#list, rows, more && button("Show more", () => (this.#pages++, this.refresh()), "quiet"));
    const stops = [...this.#list.querySelectorAll("[data-focus]")];
    if (focused) (stops.find(({ dataset }) => dataset.focus === focused.dataset.focus) ?? stops.at(-1))?.focus();
  }

  async #sessions() {
    const page = (_, number) => this.#api.sessions({ limit: PAGE, offset: number * PAGE });
    const pages = await Promise.all(Array.from({ length: this.#pages }, page));
    return { sessions: pages.flatMap(({ sessions }) => sessions), more: pages.at(-1).more };
  }

  #choose(chosen) {
    this.#chosen = chosen;
    this.#draw();
  }

  /** One that cannot be deleted, as while it runs, stays selected and keeps none of the others. */
  #deleteChosen() {
    const chosen = this.#chosen;
    const submit = async () => {
      const problems = [];
      for (const id of [...chosen]) {
        try {
          await this.#api.deleteSession(id);
        } catch (error) {
          if (error.status !== 404) {
            problems.push(error.message);
            continue;
          }
        }
        chosen.delete(id);
        new SavedDraft(this.#info, this.#api.agent, id).clear();
        if (here().session === id) go({});
      }
      if (!problems.length) this.#chosen = null;
      await this.refresh();
      if (problems.length) throw new Error(`${problems.length} could not be deleted. ${problems[0]}`);
    };
    const body = h("p", "They and their runs will be gone for good. Branches that are not selected stay.");
    formDialog({ title: `Delete ${chosen.size} session${chosen.size === 1 ? "" : "s"}?`, body, action: "Delete", danger: true, submit });
  }
}

/** Choosing what the system prefers goes back to following the system. */
function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (dataset.theme || system) === "dark" ? "light" : "dark";
  theme.set((dataset.theme = next === system ? "" : next));
}
