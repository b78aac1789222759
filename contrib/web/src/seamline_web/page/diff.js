// A question's detail: a unified diff with line numbers, or plain text. No line is left out.

import { h } from "./dom.js";
import { visible } from "./format.js";

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const MAX_COLOURED_LINES = 5000;

export const isDiff = (text) => text.split("\n").some((line) => HUNK.test(line));

export function diff(text) {
  const lines = visible(text.replaceAll("\r\n", "\n")).replace(/\n$/, "").split("\n");
  if (lines.length > MAX_COLOURED_LINES || !isDiff(text)) {
    return h("pre", { tabindex: 0 }, lines.join("\n"));
  }
  // The hunk's counts tell a removed line that starts with "--" from a file's heading.
  let [before, oldLeft, after, newLeft] = [0, 0, 0, 0];
  const rows = lines.map((line) => {
    const hunk = HUNK.exec(line);
    if (hunk) [before, oldLeft, after, newLeft] = hunk.slice(1).map((number) => Number(number ?? 1));
    if (hunk || line[0] === "\\" || (oldLeft <= 0 && newLeft <= 0)) return row(".note", "", "", line);
    if (line[0] !== "+") oldLeft--;
    if (line[0] !== "-") newLeft--;
    if (line[0] === "+") return row(".added", "", after++, line);
    return line[0] === "-" ? row(".removed", before++, "", line) : row(".same", before++, after++, line);
  });
  return h(".diff", { tabindex: 0, role: "group", "aria-label": "Changes" }, rows);
}

function row(kind, before, after, line) {
  return h(kind, { "data-before": before, "data-after": after }, h("span", line));
}
