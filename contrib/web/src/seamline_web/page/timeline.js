// A run, moment by moment, with each child's moments under its start. It keeps up with a run that is going on.

import { reporting } from "./dialogs.js";
import { badge, button, download, empty, fill, fold, h } from "./dom.js";
import { dollars, duration, moment, usageText, valueText } from "./format.js";
import { poll } from "./poll.js";
import { address, go } from "./route.js";
import { pathLabel } from "./tool-card.js";

const PAGE = 300;
const COLOURS = { model: "plugin", reply: "plugin", result: "ok", approved: "ok", gate: "waiting", asked: "waiting" };

export async function timeline({ api, agent, info, route, root, tools, title, signal }) {
  title("Timeline");
  const choice = h("select", { "aria-label": "Run", onchange: reporting(choose) });
  const [facts, place] = [h(".actions"), h(".stack")];
  const isOffered = (path) => info.staff && agent.routes.includes(`GET /api/runs/ID/${path}`);
  const report = isOffered("report") && button("Report", reporting(async () => download(await api.report(id), `run-${id}.html`)), "quiet");
  let [id, asked] = [route.run, 0];
  let listed, drawn, tree;

  function choose() {
    id = choice.value;
    history.replaceState(null, "", address({ view: "timeline", session: route.session, run: id }));
    return load();
  }

  async function load() {
    const mine = ++asked;
    const { runs } = await api.runs({ session_id: route.session, limit: 200 });
    id ??= runs[0]?.run_id;
    if (!id) return fill(place, empty("No runs yet", "This session has no run of its own. Those before a fork belong to the original."));
    const labels = runs.map((run) => [run.run_id, `${moment(run.started)} · ${run.title || run.run_id}`]);
    if (JSON.stringify(labels) !== listed) fill(choice, labels.map(([value, label]) => h("option", { value, selected: value === id }, label)));
    listed = JSON.stringify(labels);
    const row = runs.find((run) => run.run_id === id);
    const key = JSON.stringify([id, row]);
    if (key === drawn && row?.status !== "running") return;
    const result = await api.run(id);
    const { moments } = await api.timeline(id);
    if (mine !== asked) return;
    drawn = key;
    const whole = moments.at(-1).at - moments[0].at;
    fill(facts, badge(result.status), h("small", [duration(whole), usageText(result.usage), `run ${id}`].filter(Boolean).join(" · ")));
    if (tree?.run !== id) fill(place, (tree = new Branch(id, moments[0].at, isOffered("requests/ID") && api)).element);
    place.style.setProperty("--whole", whole || 1);
    tree.show(Map.groupBy(moments, (each) => each.run_id));
  }

  await load();
  fill(tools, id && report, button("Conversation", () => go({ session: route.session }), "quiet"));
  fill(root, h(".panel", id && choice, facts, place));
  poll(() => load().catch(() => {}), signal);
}

/** One run's moments. A row is drawn again only if it has changed, so what the user has opened stays open. */
class Branch {
  #list = h("ol.rows.timeline");
  #more = button("Show more", () => ((this.#limit += PAGE), this.show(this.#byRun)), "earlier");
  #rows = [];
  #limit = PAGE;
  #byRun;

  /** `start` is when the root began. Without `api`, the requests cannot be opened. */
  constructor(run, start, api) {
    Object.assign(this, { run, start, api, element: h("div", this.#list, this.#more) });
  }

  show(byRun) {
    this.#byRun = byRun;
    const moments = byRun.get(this.run) ?? [];
    moments.slice(0, this.#limit).forEach((each, index) => {
      const path = byRun.get(each.data.run_id)?.[0].path;
      const key = JSON.stringify([each, path]);
      const old = this.#rows[index];
      if (old?.key !== key) {
        const row = (this.#rows[index] = { key, ...this.#row(each, moments[index - 1]?.at ?? each.at, path) });
        if (old) old.element.replaceWith(row.element);
        else this.#list.append(row.element);
      }
      this.#rows[index].child?.show(byRun);
    });
    for (const { element } of this.#rows.splice(moments.length)) element.remove();
    this.#more.hidden = moments.length <= this.#limit;
  }

  /** The bar spans the wait that led up to this moment. */
  #row({ at, kind, text, data }, before, childsPath) {
    const bar = h("span", { class: { model: "turn", result: "call", error: "call" }[kind] });
    bar.style.setProperty("--from", before - this.start);
    bar.style.setProperty("--length", at - before);
    const cost = kind === "model" && h("small.cost", data.cost_usd == null ? "no price" : dollars(data.cost_usd));
    const label = [badge(kind, COLOURS[kind] ?? kind), pathLabel(childsPath), h("span.gist", text.slice(0, 200))];
    const summary = [h("small.offset", duration(at - this.start)), label, cost, h("span.track", bar)];
    if (kind === "child") {
      const child = new Branch(data.run_id, this.start, this.api);
      return { child, element: h("li", h("details.subtree", { open: true }, h("summary", summary), child.element)) };
    }
    const whole = () => h("pre", { tabindex: 0 }, kind === "recorded" ? valueText(data.value) : text || kind);
    return { element: h("li", fold("details", summary, () => [whole(), data.turn && this.api && this.#request(data.turn)])) };
  }

  #request(turn) {
    const place = h(".stack.request", h("p.faint", "Loading…"));
    this.api.requestOfTurn(this.run, turn).then(
      (request) => fill(place, requestParts(request)),
      (error) => fill(place, h("p.problem", error.message)),
    );
    return place;
  }
}

function requestParts({ parts, altered_by: plugins, tokens_note: note }) {
  const part = ({ role, kind, author, name, text, tokens }) => {
    const summary = [h("code", role === "system" ? kind : role), h("span.gist.faint", `${name || author}: ${text.slice(0, 200)}`), tokens != null && h("small", `${tokens} tokens`)];
    return fold("details.tool", summary, () => h("pre", { tabindex: 0 }, text));
  };
  const altered = plugins?.length > 0 && h("p.long", `Then ${plugins.join(", ")} altered it. What they made of it is not stored.`);
  return [h("h3", "The request"), parts.map(part), altered, h("small", note)];
}
