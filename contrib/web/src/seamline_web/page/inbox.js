// All that waits for a person, of every agent.

import { reporting } from "./dialogs.js";
import { badge, button, empty, fill, h } from "./dom.js";
import { moment } from "./format.js";
import { poll } from "./poll.js";
import { goOn, holdClicks, Questions } from "./questions.js";
import { address } from "./route.js";

export async function inbox({ api, clientOf, info, root, title, sidebar, signal }) {
  title("Inbox");
  const list = h(".stack.inbox");
  const nothing = empty("Nothing waits for you", "Approvals, questions and interrupted runs appear here.");
  const rest = h("p.faint", "Newer runs wait too. They appear as you answer these, and are listed under Runs.");
  const items = new Map(); // by agent and run
  let [asked, drawn] = [0, null];

  function item(run) {
    const respond = (verb, body) => goOn(clientOf(run.served_by), run.run_id, verb, body, () => (sidebar.refresh(), load()));
    const questions = new Questions(respond, info.may_approve);
    const resume = button("Resume", reporting(() => respond("resume", {})));
    const link = h("a.gist", { href: address({ agent: run.served_by, session: run.session_id }) }, run.title || "Untitled");
    const facts = h("small", [run.agent, run.user, moment(run.updated)].filter(Boolean).join(" · "));
    const status = h("span");
    const element = h("section.stack", { "aria-label": run.title || "Untitled" }, h(".actions", link, status, facts, resume), questions.element);
    function show(now) {
      questions.show(now.questions);
      resume.hidden = now.questions.length > 0;
      fill(status, now.status === "interrupted" && badge(now.status));
    }
    return { element: list.appendChild(element), show };
  }

  async function load() {
    const mine = ++asked;
    const { runs, more } = await api.inbox();
    rest.hidden = !more;
    const key = JSON.stringify(runs.map((run) => [run.run_id, run.status, run.questions]));
    if (mine !== asked || key === drawn) return;
    drawn = key;
    const waiting = new Map(runs.map((run) => [`${run.served_by} ${run.run_id}`, run]));
    for (const [id, { element }] of items) if (!waiting.has(id) && items.delete(id)) element.remove();
    for (const [id, run] of waiting) (items.get(id) ?? items.set(id, item(run)).get(id)).show(run);
    holdClicks(list);
    nothing.hidden = runs.length > 0;
  }

  await load();
  fill(root, h(".panel", list, rest, nothing));
  poll(() => load().catch(() => {}), signal);
}
