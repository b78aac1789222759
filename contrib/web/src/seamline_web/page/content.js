// Drawing what plugins show. It is plain data, and its text stays text.

import { diff } from "./diff.js";
import { badge, button, h, table } from "./dom.js";
import { markdown } from "./markdown.js";
import { address } from "./route.js";

const MARKS = { pending: "○", in_progress: "◐", completed: "✓", cancelled: "✕" };
const BLOCKS = {
  text: ({ text }) => h("p.plain", text),
  markdown: ({ text }) => markdown(text),
  diff: ({ text }) => diff(text),
  checklist: ({ items }) => h("ul.checklist", items.map(check)),
  table: ({ header, rows }) => table(header, rows),
  rows: list,
};

/** `act(action, rowId)` is what a button does. Without it there are none. */
export function content(blocks, act) {
  return blocks.map((block) => BLOCKS[block.type]?.(block, act));
}

function check({ text, status }) {
  const known = Object.hasOwn(MARKS, status) ? status : "pending";
  return h("li", { class: known }, h("span", { role: "img", "aria-label": known.replace("_", " ") }, MARKS[known]), text);
}

function list({ rows, actions, empty }, act) {
  const buttons = act && actions.length > 0 && h(".actions", actions.map((action) => button(action.label, () => act(action, ""), "primary")));
  return [buttons, rows.length ? h("ul.rows", rows.map((each) => row(each, act))) : h("p.faint", empty)];
}

function row({ id, text, title, status, facts, session_id: session, actions }, act) {
  const buttons = act && actions.map((action) => button(action.label, () => act(action, id), "quiet"));
  const link = session && h("small", h("a", { href: address({ session }) }, "Open its session"));
  const foot = h(".actions", status && badge(status), h("small.grow", facts.join(" · ")), link, buttons);
  return h("li.row", { "data-row": id }, title && h("h3", title), h("p", text), foot);
}
