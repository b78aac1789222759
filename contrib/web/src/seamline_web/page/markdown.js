// Markdown, which the server turns into cleaned HTML. This is the only file that makes markup of a string.

import { button, fill, h } from "./dom.js";

const BATCH = 100;
const MAX_KEPT = 1000;
const MIN_PAUSE_MS = 60;
const known = new Map(); // blocks, by text
let api;

export function renderWith(client) {
  api = client;
}

/** After this, `markdown` draws these texts at once. One that the server cannot draw stays plain. */
export async function prepare(texts) {
  if (known.size > MAX_KEPT) known.clear();
  const missing = [...new Set(texts)].filter((text) => !known.has(text));
  for (let start = 0; start < missing.length; start += BATCH) {
    const batch = missing.slice(start, start + BATCH);
    const rendered = await api.markdown(batch).catch(() => ({ texts: [] }));
    rendered.texts.forEach((blocks, index) => known.set(batch[index], blocks));
  }
}

export function markdown(text) {
  const element = h(".markdown", h("p.plain", text));
  const draw = () => known.has(text) && fill(element, known.get(text).map(build));
  if (!draw()) prepare([text]).then(draw);
  return element;
}

/** `element` shows all that was appended. Only the last two blocks can still change, so only they are sent again. */
export class GrowingMarkdown {
  element = h(".markdown");
  #tail = "";
  #unsettled = [];
  #isStale = false;
  #isDrawing = false;

  async append(text) {
    this.#tail += text.replaceAll("\r", "");
    this.#isStale = true;
    if (this.#isDrawing) return;
    this.#isDrawing = true;
    while (this.#isStale && this.element.parentNode) {
      this.#isStale = false;
      const began = performance.now();
      await this.#draw().catch(() => {}); // the next piece tries again
      // A long block takes the server longer, and is drawn less often.
      await new Promise((resolve) => setTimeout(resolve, Math.max(MIN_PAUSE_MS, 3 * (performance.now() - began))));
    }
    this.#isDrawing = false;
  }

  async #draw() {
    const [blocks] = (await api.markdown([this.#tail])).texts;
    const nodes = blocks.map(build).map((node, index) => {
      const old = this.#unsettled[index];
      return old ? patch(old, node) : this.element.appendChild(node);
    });
    for (const node of this.#unsettled.slice(nodes.length)) node.remove();
    this.#unsettled = nodes.slice(-2);
    if (blocks.length > 2) this.#tail = this.#tail.split("\n").slice(blocks.at(-2).line).join("\n");
  }
}

function build({ html }) {
  const template = h("template");
  template.innerHTML = html;
  const root = h("div", template.content);
  for (const code of root.querySelectorAll("pre")) {
    const figure = h("figure.code", h("figcaption", h("span", code.dataset.language), button("Copy", copyCode, "quiet")));
    code.replaceWith(figure);
    code.tabIndex = 0;
    figure.append(code);
  }
  for (const wide of root.querySelectorAll('table, math[display="block"]')) {
    const scroller = h(".scroll", { tabindex: 0 });
    wide.replaceWith(scroller);
    scroller.append(wide);
  }
  for (const box of root.querySelectorAll("input")) box.ariaLabel = "Done";
  return root.childNodes.length === 1 ? root.firstChild : root;
}

/** Make `old` like `fresh`, and give it. What has not changed stays in the page, so a click or a selection survives. */
function patch(old, fresh) {
  if (old.nodeName === "BUTTON" && fresh.nodeName === "BUTTON") return old;
  if (old.nodeName === "#text" && fresh.nodeName === "#text" && fresh.data.startsWith(old.data)) {
    old.appendData(fresh.data.slice(old.length));
    return old;
  }
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) {
    old.replaceWith(fresh);
    return fresh;
  }
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((child, index) => (before[index] ? patch(before[index], child) : old.append(child)));
  for (const child of before.slice(after.length)) child.remove();
  return old;
}

/** It reads the code when it is pressed, since that may still be growing. */
async function copyCode({ currentTarget }) {
  try {
    await navigator.clipboard.writeText(currentTarget.closest("figure").querySelector("pre").textContent);
    currentTarget.textContent = "Copied";
  } catch {
    currentTarget.textContent = "The browser refused to copy";
  }
  setTimeout(() => (currentTarget.textContent = "Copy"), 2000);
}
