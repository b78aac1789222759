// A tool call: one line, which opens to its arguments and result.

import { badge, fill, fold, h } from "./dom.js";
import { valueText, visible } from "./format.js";
import { picture } from "./images.js";

export class ToolCard {
  #line = h("span.gist.faint");
  #status = h("span");
  #arguments = {};
  #result;
  #progress = "";
  #ended = false;

  constructor(name, path = []) {
    const summary = [pathLabel(path), h("code", name), this.#line, this.#status];
    this.element = fold(path.length ? "details.tool.child" : "details.tool", summary, () => this.#body());
    this.mark("pending");
  }

  describe(given) {
    this.#arguments = given;
    fill(this.#line, leaves(given).join(" · ").slice(0, 200));
    this.element.refresh();
    return this;
  }

  /** A rejoined stream repeats the past, so a call that has ended keeps its status. */
  mark(status) {
    if (!this.#ended) fill(this.#status, badge(status));
    this.#ended ||= status === "done" || status === "error";
  }

  progress(text, fraction) {
    if (this.#ended) return;
    this.#progress = `${this.#progress}${text.replace(/\n?$/, "\n")}`.slice(-4000);
    fill(this.#status, badge(fraction == null ? "running" : `${Math.round(fraction * 100)}%`, "running"));
    this.element.refresh();
  }

  finish(result) {
    this.#result = result;
    this.mark(result.is_error ? "error" : "done");
    this.element.open ||= result.content.some((part) => part.type === "image");
    this.element.refresh();
  }

  #body() {
    const output = (text) => h("pre", { tabindex: 0 }, text || "(empty)");
    const parts = this.#result?.content.map((part) => (part.type === "image" ? picture(part) : output(part.text)));
    const elsewhere = this.#ended && !parts && h("small", "Its result is in the timeline.");
    return [values(this.#arguments), parts ?? (this.#progress && output(this.#progress)), elsewhere];
  }
}

function leaves(value) {
  return value && typeof value === "object" ? Object.values(value).slice(0, 20).flatMap(leaves) : [value];
}

export function values(given) {
  const pairs = Object.entries(given ?? {});
  return pairs.length > 0 && h("dl.values", pairs.map(([name, value]) => [h("dt", visible(name)), h("dd", visible(valueText(value)))]));
}

export function pathLabel(path) {
  return path?.length > 0 && h("span.path", `${path.join(" › ")} ›`);
}
