// Markdown within a line. HTML stays text, and an image becomes a link, so nothing is ever fetched.

import { h } from "./dom.js";

const MAX_DEPTH = 8;
// Every search ahead is bounded, so that text full of unclosed marks still takes linear time.
const TOKEN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /(?<bang>!?)\[(?<label>(?:[^[\]]|\[[^[\]]{0,200}\]){0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /<(?<angled>(?:https?:\/\/|mailto:)[^\s<>]{1,2000})>/,
    /\b(?<bare>https?:\/\/(?:[^\s<>()]|\([^\s<>()]{0,200}\)){1,2000}(?<![.,;:!?'"*_\]]))/,
    /(?<stars>\*{1,3})(?![\s*])(?<starred>[^]{1,1000}?)(?:(?<![\s*\\])|(?<=[^\s*]\*)(?=\*\*))\k<stars>(?!\*)/,
    /(?<![\p{L}\p{N}_])(?<bars>_{1,3})(?![\s_])(?<barred>[^]{1,1000}?)(?<![\s_\\])\k<bars>(?![\p{L}\p{N}_])/u,
    /~~(?!\s)(?<struck>[^]{1,1000}?)~~/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gu",
);

export function inline(text, depth = 0, linked = false) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    nodes.push(text.slice(end, match.index), token(match, depth + 1, linked));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

function token({ 0: source, groups: found }, depth, linked) {
  if (found.escaped) return found.escaped;
  if (found.code) return h("code", found.code.replace(/^ (.*) $/s, "$1"));
  if (found.struck) return h("del", inline(found.struck, depth, linked));
  const marks = found.stars ?? found.bars;
  if (marks) {
    const inner = inline(found.starred ?? found.barred, depth, linked);
    return marks.length === 1 ? h("em", inner) : h("strong", marks.length === 2 ? inner : h("em", inner));
  }
  const target = found.target ?? found.angled ?? found.bare;
  const href = !linked && safeAddress(target);
  if (!href) return source;
  const label = found.label ? inline(found.label, depth, true) : target;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, found.bang && "Image: ", label);
}

function safeAddress(target) {
  try {
    const url = new URL(target);
    return ["http:", "https:", "mailto:"].includes(url.protocol) ? url.href : null;
  } catch {
    return null;
  }
}
