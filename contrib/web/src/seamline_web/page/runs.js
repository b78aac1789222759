// A table of the agents' runs.

import { reporting } from "./dialogs.js";
import { badge, button, field, fill, h, table } from "./dom.js";
import { dollars, moment } from "./format.js";
import { poll } from "./poll.js";
import { address } from "./route.js";

const PAGE = 50;
const MAX_LISTED = 1000;
const STATUSES = ["running", "paused", "completed", "failed", "stopped", "interrupted", "cancelled"];
const costOf = (run) => run.usage?.cost_usd ?? null;
const ORDERS = {
  "Newest first": (one, other) => other.started - one.started,
  "Costliest first": (one, other) => (costOf(other) ?? -1) - (costOf(one) ?? -1),
};

export async function runs({ clientOf, info, root, title, signal }) {
  title("Runs");
  const onchange = reporting(load);
  const choice = (names, all) => h("select", { onchange }, all && h("option", { value: "" }, all), names.map((name) => h("option", { value: name }, name)));
  const served = info.agents.map(({ name }) => name);
  const [status, agent, order] = [choice(STATUSES, "Any"), choice(served, "Any"), choice(Object.keys(ORDERS))];
  const [from, to] = [h("input", { type: "date", onchange }), h("input", { type: "date", onchange })];
  const place = h(".stack");
  let [limit, asked, drawn] = [PAGE, 0, null];

  /** Agents may share a journal, or each have their own. */
  async function fetchRuns() {
    const query = { status: status.value, of_agent: agent.value, since: dayStart(from.value), until: dayStart(to.value, 1), limit, usage: true };
    const found = new Map();
    for (const name of served) {
      for (const run of (await clientOf(name).runs(query)).runs) {
        const key = `${run.run_id} ${run.started}`;
        if (!found.has(key) || run.agent === name) found.set(key, { ...run, servedBy: name });
      }
    }
    return [...found.values()].sort(ORDERS["Newest first"]).slice(0, limit);
  }

  async function load() {
    const mine = ++asked;
    const found = (await fetchRuns()).sort(ORDERS[order.value]);
    const key = JSON.stringify([found, limit]);
    if (mine !== asked || key === drawn) return;
    drawn = key;
    const known = [...agent.options].map(({ value }) => value);
    for (const name of new Set(found.map((run) => run.agent))) if (!known.includes(name)) agent.append(h("option", { value: name }, name));
    const isCut = found.length === limit;
    const more = isCut && limit < MAX_LISTED && button("Show more", reporting(() => ((limit = Math.min(2 * limit, MAX_LISTED)), load())), "earlier");
    fill(place, h("p.faint", { role: "status" }, summary(found, isCut)), found.length > 0 && table(["Run", "Status", "Agent", "Started", "Cost"], found.map(row)), more);
  }

  await load();
  const filters = h(".filters", field("Status", status), field("Agent", agent), field("From", from), field("To", to), field("Order", order));
  fill(root, h(".panel.runs", filters, place));
  poll(() => limit === PAGE && load().catch(() => {}), signal); // a longer list has many sessions to read
}

/** In seconds since the epoch, where the user is. */
function dayStart(day, daysLater = 0) {
  if (!day) return null;
  const date = new Date(`${day}T00:00`);
  return date.setDate(date.getDate() + daysLater) / 1000;
}

function summary(found, isCut) {
  if (!found.length) return "No runs match.";
  const priced = found.filter((run) => costOf(run) !== null);
  const count = `${isCut ? "The latest " : ""}${found.length} run${found.length === 1 ? "" : "s"}`;
  const total = dollars(priced.reduce((sum, run) => sum + costOf(run), 0));
  if (priced.length === found.length) return `${count} · ${total}`;
  return priced.length ? `${count} · ${total} for the ${priced.length} whose cost is known` : count;
}

function row(run) {
  const link = h("a", { href: address({ agent: run.servedBy, view: "timeline", session: run.session_id, run: run.run_id }) }, run.title || run.run_id);
  return [[link, run.user && h("p.faint", run.user)], badge(run.status), run.agent, moment(run.started), costOf(run) === null ? "unknown" : dollars(costOf(run))];
}
