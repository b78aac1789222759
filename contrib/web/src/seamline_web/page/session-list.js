// The sidebar's sessions, by date, and the hits of a search.

import { badge, h } from "./dom.js";
import { moment } from "./format.js";
import { address, here } from "./route.js";

const HITS_SHOWN = 3; // of each session
const DAY_MS = 86_400_000;

/** `agents` are the served names. With `chosen`, a set of ids that it changes before `onChoice()`, rows are checkboxes. */
export function sessionGroups(sessions, { agents, chosen, onChoice }) {
  function checkbox(ids, label) {
    const onchange = ({ target }) => (ids.forEach((id) => (target.checked ? chosen.add(id) : chosen.delete(id))), onChoice());
    return h("input", { type: "checkbox", checked: ids.every((id) => chosen.has(id)), "aria-label": label, "data-focus": `${label} ${ids[0]}`, onchange });
  }
  function row(session) {
    const { session_id: id, title, agent } = session;
    if (chosen) return h("label", checkbox([id], title || "Untitled"), h("div", describe(session, agents)));
    const href = address(agents.length > 1 && agents.includes(agent) ? { agent, session: id } : { session: id });
    return h("a", { href, title, "data-focus": id, "aria-current": here().session === id && "page" }, describe(session, agents));
  }
  return Array.from(Map.groupBy(sessions, period), ([name, group]) => [
    h("h2", chosen && checkbox(group.map((session) => session.session_id), `All of: ${name}`), name),
    h("ul", group.map((session) => h("li", row(session)))),
  ]);
}

function period({ updated }) {
  const date = new Date(updated * 1000);
  const days = Math.round((new Date().setHours(0, 0, 0, 0) - new Date(date).setHours(0, 0, 0, 0)) / DAY_MS);
  if (days < 2) return days < 1 ? "Today" : "Yesterday";
  return days < 8 ? "Previous 7 days" : date.toLocaleDateString("en", { month: "long", year: "numeric" });
}

/** A branch's number is at the end of its title, where a long one is cut off, so it goes in the badge. */
function describe({ title, updated, status, agent, forked_from: source }, agents) {
  const mark = ["running", "paused", "failed", "stopped", "interrupted"].includes(status) && badge(status === "paused" ? "waiting" : status);
  const [, stem, branch] = (source && /^(.*) \((branch \d+)\)$/.exec(title)) || [null, title, "branch"];
  const isNamed = agent && (agents.length > 1 || agent !== agents[0]);
  return [h("span", stem || "Untitled"), h("small", mark, source && badge(branch), isNamed && `${agent} · `, moment(updated))];
}

/** For each session, the links to its first hits. Only the first has the title. */
export function hitsBySession(hits) {
  const groups = Map.groupBy(hits, (hit) => hit.session_id).values();
  return h("ul", Array.from(groups, (group) => h("li", group.slice(0, HITS_SHOWN).map(hitLink))));
}

function hitLink({ session_id: session, title, index, excerpt }, place) {
  const href = address({ session, at: index });
  return h("a", { href, title: excerpt, "data-focus": href }, place === 0 && h("span", title || "Untitled"), h("small", excerpt));
}
