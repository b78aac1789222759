// Plugins' commands, typed in the composer.

import { content } from "./content.js";
import { fill, h } from "./dom.js";
import { go } from "./route.js";

const COMMAND = /^\/([\p{L}\p{N}_?-]+)(?:\s+([^]*))?$/u;

export const isCommand = (text) => COMMAND.test(text);

/** Carry out a line, and give the blocks of its answer. A panel that has a screen is opened instead. */
export async function runCommand(visit, line) {
  const [, name, phrase] = COMMAND.exec(line);
  const { commands, panels } = visit.surroundings;
  const shown = commands.find((command) => command.name === name)?.panel;
  if (panels.some((panel) => panel.name === shown && !panel.pinned)) return go({ panel: shown, q: phrase?.trim() });
  return visit.command(line);
}

/** It is marked off from the conversation, of which it is no part. */
export function output(blocks, line) {
  return h("aside.output.stack", line && h("small.gist", line), content(blocks));
}

/** Lists the commands that begin with what is typed. `choose(text)` puts one into the composer. */
export function suggest(element, commands, typed, choose) {
  const found = /^\/\S*$/.test(typed) ? commands.filter(({ name }) => name.startsWith(typed.slice(1))) : [];
  const line = ({ name, usage, help }) => h("button.quiet", { type: "button", onclick: () => choose(`/${name} `) }, h("code", `/${usage}`), " ", h("small", help));
  fill(element, found.map(line));
}
