// Plugins' panels: a screen for each, or pinned above the composer.

import { content } from "./content.js";
import { announce, formDialog, reporting } from "./dialogs.js";
import { empty, field, fill, h } from "./dom.js";
import { poll } from "./poll.js";

export async function panelScreen({ visit, route, root, title, signal }) {
  const name = route.panel ?? route.view;
  const [said, place] = [h(".stack", { role: "status" }), h(".stack")];
  const search = h("input", { type: "search", placeholder: "Search", value: route.q, maxlength: 1000, oninput });
  const phrase = () => search.value.trim();
  const show = (blocks) => fill(said, content(blocks));
  const act = actor(visit, name, phrase, async (blocks) => (await load(), show(blocks)));
  let typing, drawn;
  let asked = 0;

  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(reporting(load), 200);
  }
  async function load() {
    const mine = ++asked;
    const panel = await visit.panel(name, phrase());
    if (mine !== asked || JSON.stringify(panel) === drawn) return;
    drawn = JSON.stringify(panel);
    title(panel.title);
    [search.hidden, search.ariaLabel] = [!panel.searchable, `Search ${panel.title}`];
    redraw(place, panel.content.length ? content(panel.content, act) : empty(panel.title, "There is nothing to show."));
  }
  await load();
  fill(root, h(".panel", search, said, place));
  if (signal.aborted) return;
  const reload = () => load().catch(() => {});
  visit.listen({ show: (news) => show(news.content), refresh: reload }, signal);
  // A search is not repeated, since each may cost a call to a model.
  poll(() => phrase() || reload(), signal);
}

export class PinnedPanels {
  element = h(".stack");
  #boxes = new Map();
  #visit;
  #done;

  /** `done(blocks)` gets what an action gave. */
  constructor(visit, done) {
    [this.#visit, this.#done] = [visit, done];
  }

  show(panels) {
    const filled = panels.filter((panel) => panel.content.length);
    for (const [name, box] of this.#boxes) box.element.hidden = !filled.some((panel) => panel.name === name);
    for (const panel of filled) this.#draw(panel);
  }

  #draw(panel) {
    if (!this.#boxes.has(panel.name)) {
      const [summary, body] = [h("summary"), h(".stack", { tabindex: 0 })];
      this.#boxes.set(panel.name, { summary, body, element: this.element.appendChild(h("details.pinned", summary, body)) });
    }
    const box = this.#boxes.get(panel.name);
    if (box.drawn === JSON.stringify(panel)) return;
    box.drawn = JSON.stringify(panel);
    fill(box.summary, heading(panel));
    redraw(box.body, content(panel.content, actor(this.#visit, panel.name, () => "", this.#done)));
  }
}

/** One line that says what a closed panel holds. */
function heading({ title, content: blocks }) {
  const items = blocks.flatMap((block) => block.items ?? []);
  const rows = blocks.flatMap((block) => (block.type === "rows" ? block.rows : []));
  let count = rows.length || "";
  if (items.length) count = `${items.filter(({ status }) => status === "completed").length} of ${items.length}`;
  const gist = items.find(({ status }) => status === "in_progress") ?? blocks.find((block) => block.text);
  return [h("strong", `${title} ${count}`.trim()), h("span.gist.faint", gist?.text.slice(0, 200))];
}

/** Keeps the keyboard's focus in the same row or, if that is gone, at the first button. */
function redraw(place, children) {
  const hadFocus = place.contains(document.activeElement) && document.activeElement !== place;
  const id = document.activeElement.closest("[data-row]")?.dataset.row;
  fill(place, children);
  const row = [...place.querySelectorAll("[data-row]")].find((each) => each.dataset.row === id);
  if (hadFocus) (row ?? place).querySelector("button")?.focus();
}

/** What a panel's buttons do: show the action's form and its confirmation, if it has any, and carry it out. */
function actor(visit, panel, phrase, done) {
  return reporting(async ({ name, label, fields, confirm }, rowId) => {
    const controls = fields.map(control);
    async function submit() {
      const values = Object.fromEntries(fields.map((each, index) => [each.name, controls[index].value]));
      const blocks = await visit.perform(panel, { action: name, row_id: rowId, values, q: phrase() });
      await done(blocks);
      announce(`${label}: done.`);
    }
    if (!fields.length && !confirm) return submit();
    const body = [fields.map((each, index) => field(each.label, controls[index], each.hint)), confirm && h("p.plain", confirm)];
    formDialog({ title: label, body, action: fields.length ? "Save" : label, danger: Boolean(confirm), submit });
  });
}

function control({ value, choices, required, multiline }) {
  if (choices.length) {
    const options = choices.map((choice) => h("option", { value: choice, selected: choice === value }, choice));
    return h("select", !required && h("option"), options);
  }
  return multiline ? h("textarea", { rows: 4, required }, value) : h("input", { value, required });
}
