// Runs that start by the clock.

import { formDialog, reporting } from "./dialogs.js";
import { badge, button, empty, field, fill, h } from "./dom.js";
import { moment } from "./format.js";
import { poll } from "./poll.js";
import { address } from "./route.js";

const KINDS = {
  every: { name: "At an interval", label: "Interval", hint: "Such as 15m, 2h or 1d.", type: "text" },
  cron: { name: "By a cron line", label: "Cron line", hint: "Minute, hour, day, month, weekday: 0 9 * * 1-5 is weekdays at nine.", type: "text" },
  at: { name: "Once", label: "Time", hint: "In the time zone below.", type: "datetime-local" },
};

export async function schedules({ api, root, tools, title, signal }) {
  title("Schedules");
  const panel = h(".panel");
  let drawn;
  async function load() {
    const found = (await api.schedules()).schedules;
    if (JSON.stringify(found) === drawn) return;
    drawn = JSON.stringify(found);
    const focused = document.activeElement.closest("[data-schedule]")?.dataset.schedule;
    const rows = found.map((schedule) => row(api, schedule, load));
    fill(panel, rows.length ? h("ul.rows", rows) : empty("No schedules yet", "A schedule sends the agent a prompt at set times, each in a new session."));
    rows.find((each) => each.dataset.schedule === focused)?.querySelector("button").focus();
  }
  await load();
  fill(tools, button("Add a schedule", () => add(api, load), "primary"));
  fill(root, panel);
  if (!signal.aborted) poll(() => load().catch(() => {}), signal);
}

function row(api, { id, name, prompt, when, status, paused, next_at: next, last }, load) {
  const toggle = reporting(() => (paused ? api.resumeSchedule(id) : api.pauseSchedule(id)).then(load));
  const submit = () => api.deleteSchedule(id).then(load);
  const remove = () => formDialog({ title: "Delete the schedule?", body: h("p", name || prompt), action: "Delete", danger: true, submit });
  const actions = [status !== "finished" && button(paused ? "Resume" : "Pause", toggle, "quiet"), button("Delete", remove, "quiet")];
  return h(
    "li.row",
    { "data-schedule": id },
    h(".actions", h("h3.grow", name || when), badge(status), actions),
    h("p", prompt),
    h("small", [name && when, next && !paused && `Next: ${moment(next)}`].filter(Boolean).join(" · ")),
    last && h("small", h("a", { href: address({ session: last.session_id }) }, `Last run: ${moment(last.at)}`), " ", badge(last.status), " ", last.detail),
  );
}

function add(api, load) {
  const [name, prompt] = [h("input"), h("textarea", { rows: 3, required: true })];
  const zone = h("input", { value: Intl.DateTimeFormat().resolvedOptions().timeZone, required: true });
  const kind = h("select", { onchange: choose }, Object.entries(KINDS).map(([value, each]) => h("option", { value }, each.name)));
  const [when, place] = [h("input", { required: true }), h("div")];
  function choose() {
    const { label, hint, type } = KINDS[kind.value];
    Object.assign(when, { value: "", type });
    fill(place, field(label, when, hint));
  }
  choose();
  const submit = () => api.addSchedule({ prompt: prompt.value, name: name.value, timezone: zone.value, [kind.value]: when.value }).then(load);
  const body = [field("Prompt", prompt), field("Repeat", kind), place, field("Time zone", zone), field("Name (optional)", name)];
  formDialog({ title: "Add a schedule", body, action: "Save", submit });
}
