// What the agent is made of.

import { badge, fill, fold, h, table } from "./dom.js";
import { values } from "./tool-card.js";

export async function seams({ api, root, title }) {
  title("Seams and plugins");
  fill(root, h(".panel", h("p.faint", { role: "status" }, "Loading…")));
  const agent = await api.describe();
  const hooked = ({ name, mode, plugins }) => [h("code", name), h("small", mode), plugins.length ? plugins.map(named) : h("small", "none")];
  const offered = ({ name, description, plugin, tokens }) => [[h("code", name), h("p.faint", description.split("\n")[0])], named(plugin), String(tokens)];
  const part = ({ plugin, text, tokens, error }) =>
    fold("details.tool", [h("code", plugin), h("span.gist.faint", error ?? text), h("small", `${tokens} tokens`)], () => h("pre", error ?? text));
  const active = agent.plugins.filter(({ status }) => status === "active");
  const others = agent.plugins.filter(({ status }) => status !== "active");
  const section = (heading, items, show) => items.length > 0 && [h("h2", heading), show(items)];
  const panel = h(
    ".panel",
    { tabindex: 0 },
    h("p.faint", `${agent.name} (${agent.model ?? "no model"}). Each seam calls its plugins in the order shown. Token counts are estimates.`),
    table(["Seam", "Mode", "Plugins"], agent.seams.map(hooked)),
    section("Plugins", active, (items) => items.map(pluginCard)),
    section("Tools", agent.tools, (items) => table(["Tool", "From", "Tokens"], items.map(offered))),
    section("Instructions", agent.instructions, (items) => items.map(part)),
    section("Installed, not enabled", others, (items) => items.map(pluginCard)),
  );
  fill(root, panel);
}

function named(plugin) {
  return h("span.badge", { "data-kind": "plugin" }, plugin);
}

function pluginCard({ name, summary, status, error, distribution, version, options }) {
  const origin = distribution && h("small", `${distribution} ${version}`);
  return fold("details.tool", [h("code", name), h("span.gist.faint", summary), badge(status)], () => [h("p", error ?? summary), origin, values(options)]);
}
