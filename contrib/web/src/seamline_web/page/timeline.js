// A run, moment by moment, with its children's.

import { reporting } from "./dialogs.js";
import { badge, button, empty, fill, fold, h } from "./dom.js";
import { duration, moment, usageText } from "./format.js";
import { go } from "./route.js";
import { pathLabel } from "./tool-card.js";

const PAGE = 300;
const COLOURS = { model: "plugin", reply: "plugin", result: "ok", approved: "ok", gate: "waiting", asked: "waiting" };

export async function timeline({ api, route, root, tools, title }) {
  title("Timeline");
  const runs = (await api.runs({ session_id: route.session, limit: 200 })).runs.filter((run) => !run.parent_run_id);
  fill(tools, button("Back to the conversation", () => go({ session: route.session }), "quiet"));
  if (!runs.length) return fill(root, empty("No runs yet", "This session has no run of its own. Those before a fork belong to the original."));
  runs.sort((one, other) => other.started - one.started);
  const options = runs.map((run) => h("option", { value: run.run_id }, `${moment(run.started)} · ${run.title || run.run_id}`));
  const choice = h("select", { "aria-label": "Run", onchange: reporting(show) }, options);
  const place = h(".stack");
  async function show() {
    const id = choice.value;
    const [result, { moments }] = await Promise.all([api.run(id), api.timeline(id)]);
    if (id !== choice.value) return;
    const facts = [duration(moments.at(-1).at - moments[0].at), usageText(result.usage), `run ${id}`];
    fill(place, h(".actions", badge(result.status), h("small", facts.filter(Boolean).join(" · "))), list(moments));
  }
  await show();
  fill(root, h(".panel", choice, place));
}

function list(moments) {
  const rows = h("ol.rows.timeline");
  const more = button("Show more", extend, "earlier");
  function extend() {
    const from = rows.children.length;
    rows.append(...moments.slice(from, from + PAGE).map((_, offset) => row(moments, from + offset)));
    more.hidden = rows.children.length === moments.length;
  }
  extend();
  return [rows, more];
}

/** The bar spans the wait that led up to this moment. */
function row(moments, index) {
  const { at, kind, text, path } = moments[index];
  const [start, before] = [moments[0].at, moments[index - 1]?.at ?? at];
  const whole = moments.at(-1).at - start || 1;
  const bar = h("span", { class: { model: "turn", result: "call", error: "call" }[kind] });
  bar.style.marginLeft = `${(98 * (before - start)) / whole}%`;
  bar.style.width = `${(98 * (at - before)) / whole}%`;
  const summary = [h("small.offset", duration(at - start)), pathLabel(path), badge(kind, COLOURS[kind] ?? kind), h("span.gist", text.slice(0, 200)), h("span.track", bar)];
  return h("li", fold("details", summary, () => h("pre", { tabindex: 0 }, text || kind)));
}
