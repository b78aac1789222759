// Starts the page: takes the token, then shows the view that the address names.

import { Client } from "./client.js";
import { conversation } from "./conversation.js";
import { leaveToast } from "./dialogs.js";
import { button, empty, field, fill, h } from "./dom.js";
import { iconButton } from "./icons.js";
import { inbox } from "./inbox.js";
import { renderWith } from "./markdown.js";
import { panelScreen } from "./panels.js";
import { forgetAll, theme, token } from "./preferences.js";
import { address, here } from "./route.js";
import { runs } from "./runs.js";
import { seams } from "./seams.js";
import { Sidebar } from "./sidebar.js";
import { timeline } from "./timeline.js";
import { Visit } from "./visit.js";

const VIEWS = new Map(Object.entries({ inbox, runs, seams, timeline }));
const app = document.getElementById("app");
let shell, showing, connected, visiting;

function client(agent) {
  const given = token.get();
  // Another tab may have stored a new token meanwhile, which must not be thrown away.
  const onUnauthorized = () => given === token.get() && signIn("The server refused this token. It makes a new one at each start, unless one is set.");
  return new Client({ url: new URL(".", import.meta.url), token: given, agent, onUnauthorized });
}

function leave() {
  showing?.abort();
  connected?.abort();
  visiting?.abort();
  shell = null;
}

function signIn(problem) {
  leave();
  token.set("");
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  function onsubmit(event) {
    event.preventDefault();
    const typed = input.value.trim();
    token.set(new URLSearchParams(typed.split("#")[1]).get("token") ?? typed);
    navigate();
  }
  const advice = ["Open the link that ", h("code", "kernel serve"), " printed, or paste it here."];
  const form = h("form", { onsubmit }, field("Token", input), h("p.problem", { role: "alert" }, problem), h("button.primary", "Connect"));
  fill(app, h("main.gate", empty("This page needs a token", advice), form));
  input.focus();
}

function signOut() {
  forgetAll();
  signIn();
}

function failure(title, error) {
  return h(".gate", { role: "alert" }, empty(title, error.message), h("form", button("Try again", navigate)));
}

function drawer(open) {
  app.classList.toggle("drawer", open);
  app.querySelector(open ? '.brand [data-icon="close"]' : '[data-icon="menu"]').focus();
}

function build(info) {
  connected?.abort();
  connected = new AbortController();
  const sidebar = new Sidebar(info, { close: () => drawer(false), signOut }, connected.signal);
  const [heading, tools, place] = [h("h1", { tabindex: -1 }), h(".tools"), h(".view")];
  const bar = h("header.bar", iconButton("menu", "Open the menu", () => drawer(true)), heading, tools);
  const skip = button("Skip to the content", () => (place.querySelector("textarea") ?? heading).focus(), "skip");
  fill(app, skip, sidebar.element, h("main", bar, place));
  return { info, sidebar, heading, tools, place };
}

async function navigate() {
  const { token: given, ...route } = here();
  if (given) {
    leave();
    token.set(given);
    history.replaceState(null, "", address(route));
  }
  if (!token.get()) return signIn();
  showing?.abort();
  const { signal } = (showing = new AbortController());
  try {
    const info = shell?.info ?? (await client().info());
    if (signal.aborted) return;
    shell ??= build(info);
  } catch (error) {
    if (!signal.aborted) fill(app, h("main", failure("No connection", error)));
    return;
  }
  await show(route, signal);
}

/** A tab has one visit, which it leaves only for another agent. */
function visitTo(api, session) {
  if (shell.visit?.agent !== api.agent) {
    visiting?.abort();
    visiting = new AbortController();
    shell.visit = new Visit(api, session, showSurroundings, visiting.signal);
  }
  return shell.visit;
}

function showSurroundings() {
  if (!shell) return;
  const { panels, status } = shell.visit.surroundings;
  shell.sidebar.showPlaces(panels);
  const forTitle = status.filter((line) => line.title).map((line) => line.text);
  document.title = [...forTitle, shell.heading.textContent, "Seamline"].filter(Boolean).join(" · ");
}

/** A view is a function of this context. It fills `root`, and stops its work when `signal` aborts. */
async function show(route, signal) {
  const { info, sidebar, heading, place } = shell;
  const name = route.agent ?? info.default_agent;
  const [root, tools] = [h(".view"), h(".tools")];
  function title(text) {
    if (signal.aborted) return;
    heading.textContent = text;
    showSurroundings();
  }
  const agent = info.agents.find((each) => each.name === name);
  const api = client(name);
  const visit = visitTo(api, route.session);
  renderWith(api);
  leaveToast();
  const context = { api, clientOf: client, visit, agent, info, route, root, tools, title, sidebar, signal };
  app.classList.remove("drawer");
  fill(place, root);
  fill(shell.tools, tools);
  sidebar.show(api);
  showSurroundings();
  heading.focus();
  try {
    if (!agent) throw new Error(`This server has no agent named "${name}". Choose another in the menu.`);
    const view = VIEWS.get(route.view) ?? ((route.panel ?? route.view) ? panelScreen : conversation);
    if (view !== conversation) visit.read().catch(() => {});
    await view(context);
  } catch (error) {
    if (signal.aborted) return;
    title("Seamline");
    fill(tools);
    fill(root, failure(error.status === 404 ? "Not found" : "This could not be shown", error));
  }
}

document.documentElement.dataset.theme = theme.get() ?? "";
addEventListener("hashchange", navigate);
addEventListener("storage", ({ key }) => key === token.key && (leave(), navigate()));
addEventListener("keydown", ({ key }) => key === "Escape" && shell && app.classList.contains("drawer") && drawer(false));
navigate();
