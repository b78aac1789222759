// Where a session comes from, and who answers in it, where that is not what the user would take for granted.

import { h } from "./dom.js";
import { visible } from "./format.js";
import { address } from "./route.js";

export function origin({ root, forked_from: source, agent, served_by: answers }) {
  const link = (session, text) => h("a", { href: address({ session }) }, text);
  if (root) return h("p", "This is a sub-agent's part of ", link(root, "another conversation"), ".");
  return [
    source && h("p", "This is a branch of ", link(source, "an earlier conversation"), "."),
    agent && agent !== answers && h("p", `This session was with “${agent}”, which is not served here. A message goes to “${answers}”.`),
  ];
}

/** Until a fork has had a run of its own. */
export function leftBehind({ left_behind: calls, run }) {
  if (run || !calls.length) return null;
  const list = h("ul", calls.map((call) => h("li", visible(call))));
  return h(".notice", h("p", "These calls came after this point. What they did has not been undone:"), list);
}
