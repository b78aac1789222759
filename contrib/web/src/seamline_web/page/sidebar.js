// The agent, its sessions, and the way to the other views.

import { badge, button, fill, h } from "./dom.js";
import { moment } from "./format.js";
import { iconButton } from "./icons.js";
import { poll } from "./poll.js";
import { theme } from "./preferences.js";
import { address, go, here } from "./route.js";

const PAGE = 50;
const HITS_SHOWN = 3; // of each session

export class Sidebar {
  #list = h("nav.sessions", { "aria-label": "Sessions" });
  #places = h("nav.places", { "aria-label": "Agent" });
  #search = h("input", { type: "search", placeholder: "Search sessions", "aria-label": "Search sessions", maxlength: 200 });
  #pages = 1;
  #asked = 0;
  #agents;
  #api;
  #drawn;
  #placesDrawn;

  constructor(info, close, signal) {
    const options = info.agents.map(({ name }) => h("option", { value: name }, name));
    const onchange = ({ target }) => go({ agent: target.value, panel: here().panel, view: here().session ? null : here().view });
    this.#agents = h("select", { "aria-label": "Agent", hidden: options.length < 2, onchange }, options);
    let typing;
    this.#search.addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.refresh(), 200);
    });
    const brand = h(
      ".brand",
      h("img", { src: "icon.svg", alt: "" }),
      h("span.grow", "Seamline"),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("close", "Close the menu", close),
    );
    const start = button("New session", () => go({}), "primary");
    // A link to where the user already is changes no address, but must still close the drawer.
    const onclick = ({ target }) => target.closest("a")?.hash === location.hash && close();
    this.element = h("aside.sidebar", { onclick }, brand, this.#agents, start, this.#search, this.#list, this.#places);
    poll(() => this.#search.value.trim() || this.refresh(), signal);
  }

  show(api) {
    if (api.agent !== this.#api?.agent) [this.#pages, this.#search.value] = [1, ""];
    this.#api = api;
    this.#agents.value = api.agent;
    this.#agents.hidden &&= this.#agents.selectedIndex >= 0;
    this.refresh();
  }

  showPlaces(panels) {
    const places = panels.filter(({ pinned }) => !pinned).map(({ name, title }) => [address({ panel: name }), title]);
    places.push([address({ view: "seams" }), "Seams and plugins"]);
    const key = JSON.stringify([places, location.hash]);
    if (key === this.#placesDrawn) return;
    this.#placesDrawn = key;
    const current = address({ panel: here().panel, view: here().view });
    fill(this.#places, places.map(([href, label]) => h("a", { href, "aria-current": href === current && "page" }, label)));
  }

  async refresh() {
    const [asked, words] = [++this.#asked, this.#search.value.trim()];
    const found = await (words ? this.#api.search(words) : this.#sessions()).catch((error) => ({ error: error.message }));
    const key = JSON.stringify([found, location.hash]);
    if (asked !== this.#asked || key === this.#drawn) return;
    this.#drawn = key;
    const focused = this.#list.contains(document.activeElement) && document.activeElement;
    const rows = found.hits ? hitsBySession(found.hits) : (found.sessions?.map(sessionLink) ?? []);
    const nothing = found.error ?? (words ? "Nothing matches." : "No sessions yet.");
    const more = found.more && button("Show more", () => (this.#pages++, this.refresh()), "quiet");
    fill(this.#list, rows.length ? h("ul", rows.map((row) => h("li", row))) : h("p.faint", { role: "status" }, nothing), more);
    const links = rows.flat();
    if (focused) (links.find((link) => link.href === focused.href) ?? links.at(-1))?.focus();
  }

  async #sessions() {
    const page = (_, number) => this.#api.sessions({ limit: PAGE, offset: number * PAGE });
    const pages = await Promise.all(Array.from({ length: this.#pages }, page));
    return { sessions: pages.flatMap(({ sessions }) => sessions), more: pages.at(-1).more };
  }
}

function sessionLink({ session_id: session, title, updated, status }) {
  const mark = ["running", "paused", "failed", "stopped", "interrupted"].includes(status) && badge(status === "paused" ? "waiting" : status);
  const attributes = { href: address({ session }), title, "aria-current": here().session === session && "page" };
  return h("a", attributes, h("span", title || "Untitled"), h("small", mark, moment(updated)));
}

/** For each session, the links to its first hits. Only the first has the title. */
function hitsBySession(hits) {
  const groups = Map.groupBy(hits, (hit) => hit.session_id).values();
  return Array.from(groups, (group) => group.slice(0, HITS_SHOWN).map(hitLink));
}

function hitLink({ session_id: session, title, index, excerpt }, place) {
  const heading = place === 0 && h("span", title || "Untitled");
  return h("a", { href: address({ session, at: index }), title: excerpt }, heading, h("small", excerpt));
}

/** Choosing what the system prefers goes back to following the system. */
function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (dataset.theme || system) === "dark" ? "light" : "dark";
  theme.set((dataset.theme = next === system ? "" : next));
}
