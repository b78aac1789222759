// Markdown's blocks, rendered as the text grows.

import { button, h } from "./dom.js";
import { inline } from "./inline.js";

const MAX_DEPTH = 16;
const MAX_COLUMNS = 100;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)])( +|$)/;

/** `element` shows all that was appended. Only the last two blocks can still change, so only they are drawn again. */
export class Markdown {
  element = h(".markdown");
  #tail = "";
  #unsettled = [];

  append(text) {
    const lines = (this.#tail + text).replaceAll("\r", "").split("\n");
    const found = blocks(lines, 0);
    for (const node of this.#unsettled) node.remove();
    for (const { node } of found) this.element.append(node);
    const last = found.slice(-2);
    this.#unsettled = last.map(({ node }) => node);
    this.#tail = lines.slice(last[0]?.start ?? 0).join("\n");
    return this;
  }
}

export function markdown(text) {
  return new Markdown().append(text).element;
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [{ start: 0, node: h("p", lines.join("\n")) }];
  const found = [];
  for (let start = 0; start < lines.length; ) {
    if (!lines[start].trim()) {
      start++;
      continue;
    }
    const [node, end] = (reader(lines, start) ?? paragraph)(lines, start, depth);
    found.push({ start, node });
    start = end;
  }
  return found;
}

const nested = (lines, depth) => blocks(lines, depth + 1).map(({ node }) => node);
const spaced = (line) => line.replace(/^\t+/, (tabs) => "    ".repeat(tabs.length));
const indent = (line) => spaced(line).search(/[^ ]|$/);

function until(lines, at, ends) {
  while (at < lines.length && !ends(lines[at], at)) at++;
  return at;
}

/** What reads the block that begins at this line. Each gives a node and the next line's number. */
function reader(lines, at) {
  const line = lines[at];
  if (FENCE.test(line)) return code;
  if (HEADING.test(line)) return heading;
  if (RULE.test(line)) return () => [h("hr"), at + 1];
  if (QUOTE.test(line)) return quote;
  if (ITEM.test(line)) return list;
  const ruled = line.includes("|") && lines[at + 1]?.includes("|");
  return ruled && cells(lines[at + 1]).every((cell) => /^:?-+:?$/.test(cell)) ? table : null;
}

function paragraph(lines, start) {
  const end = until(lines, start + 1, (line, at) => !line.trim() || reader(lines, at));
  return [h("p", inline(lines.slice(start, end).join("\n").trim())), end];
}

function heading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]);
  return [h(`h${Math.min(marks.length + 1, 6)}`, inline(text.replace(/ #+$/, ""))), start + 1];
}

function code(lines, start) {
  const [, margin, fence, language] = FENCE.exec(lines[start]);
  const closing = new RegExp(`^ *${fence}+ *$`);
  const end = until(lines, start + 1, (line) => closing.test(line));
  const body = lines.slice(start + 1, end).map((line) => (line.startsWith(margin) ? line.slice(margin.length) : line));
  const text = body.join("\n");
  const head = h("figcaption", h("span", language), copyButton(text));
  return [h("figure.code", head, h("pre", { tabindex: 0 }, h("code", text))), end + 1];
}

export function copyButton(text) {
  async function copy({ currentTarget }) {
    try {
      await navigator.clipboard.writeText(text);
      currentTarget.textContent = "Copied";
    } catch {
      currentTarget.textContent = "The browser refused to copy";
    }
    setTimeout(() => (currentTarget.textContent = "Copy"), 2000);
  }
  return button("Copy", copy, "quiet");
}

function quote(lines, start, depth) {
  const end = until(lines, start, (line) => !QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return [h("blockquote", nested(inner, depth)), end];
}

function list(lines, start, depth) {
  const numbered = (line) => /\d/.test(ITEM.exec(line)[2]);
  const ordered = numbered(lines[start]);
  const node = ordered ? h("ol", { start: parseInt(lines[start], 10) }) : h("ul");
  let at = start;
  while (at < lines.length && ITEM.test(lines[at]) && !RULE.test(lines[at]) && numbered(lines[at]) === ordered) {
    const [marker, margin] = ITEM.exec(lines[at]);
    const outside = (line, n) => line.trim() && indent(line) < margin.length + 2 && (!lines[n - 1].trim() || reader(lines, n));
    const end = until(lines, at + 1, outside);
    const rest = lines.slice(at + 1, end).map((line) => spaced(line).slice(Math.min(indent(line), marker.length)));
    const [, tick, first] = /^(?:\[([ xX])\] )?(.*)/s.exec(lines[at].slice(marker.length));
    const box = tick && h("input", { type: "checkbox", disabled: true, checked: tick !== " ", "aria-label": "Done" });
    node.append(h(tick ? "li.task" : "li", box, nested([first, ...rest], depth)));
    at = end;
  }
  return [node, at];
}

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function table(lines, start) {
  const end = until(lines, start + 2, (line) => !line.includes("|"));
  const sides = cells(lines[start + 1]).map((cell) => (!cell.endsWith(":") ? null : cell[0] === ":" ? "center" : "right"));
  const row = (tag, line) => {
    const all = cells(line);
    const kept = all.length > MAX_COLUMNS ? [...all.slice(0, MAX_COLUMNS), all.slice(MAX_COLUMNS).join(" | ")] : all;
    return h("tr", kept.map((cell, column) => h(tag, { class: sides[column] }, inline(cell))));
  };
  const body = h("tbody", lines.slice(start + 2, end).map((line) => row("td", line)));
  return [h(".scroll", { tabindex: 0 }, h("table", h("thead", row("th", lines[start])), body)), end];
}
