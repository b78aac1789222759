// The todo list, the goal and the background jobs, above the composer.

import { reporting } from "./dialogs.js";
import { badge, button, fill, h } from "./dom.js";

const MARKS = { pending: "○", in_progress: "◐", completed: "✓", cancelled: "✕" };

export class Plan {
  #summary = h("summary");
  #body = h("div");
  element = h("details.todo", { hidden: true }, this.#summary, this.#body);
  #cancel;
  #drawn;

  constructor(cancel) {
    this.#cancel = reporting(cancel);
  }

  show({ todo, goal, jobs }) {
    const key = JSON.stringify([todo, goal, jobs]);
    if (key === this.#drawn) return;
    this.#drawn = key;
    const done = todo.filter(({ status }) => status === "completed").length;
    const counts = [todo.length && `Todo ${done} of ${todo.length}`, goal && "Goal", jobs.length && `Jobs ${jobs.length}`].filter(Boolean);
    const current = todo.find(({ status }) => status === "in_progress")?.content ?? goal?.text;
    this.element.hidden = !counts.length;
    fill(this.#summary, h("strong", counts.join(" · ")), h("span.gist.faint", current));
    const aim = goal && h("li", badge(goal.status), ` ${goal.text} `, h("small", goal.note));
    fill(this.#body, h("ul", { tabindex: 0 }, aim, todo.map(item), jobs.map((job) => this.#job(job))));
  }

  #job({ agent, task, status, run_id: run }) {
    const cancel = status === "running" && button("Cancel the job", () => this.#cancel(run), "quiet");
    return h("li.actions", badge(status), h("span.gist", `${agent}: ${task}`), cancel);
  }
}

function item({ content, status }) {
  return h("li", { class: status }, h("span", { role: "img", "aria-label": status.replace("_", " ") }, MARKS[status]), content);
}
