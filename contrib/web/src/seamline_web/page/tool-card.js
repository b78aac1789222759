// A tool call: one line, which opens to its arguments and result. What a plugin draws for it stands below.

import { content } from "./content.js";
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
  #state;
  #details;
  #drawing = h(".stack");
  #shownForCall;

  constructor(name, path = []) {
    const summary = [pathLabel(path), h("code", name), this.#line, this.#status];
    this.#details = fold(path.length ? "details.tool.child" : "details.tool", summary, () => this.#body());
    this.element = h(".call.stack", this.#details, this.#drawing);
    this.mark("pending");
  }

  describe(given, shown) {
    [this.#arguments, this.#shownForCall] = [given, shown];
    fill(this.#line, leaves(given).join(" · ").slice(0, 200));
    this.#details.refresh();
    this.#draw();
    return this;
  }

  /** A rejoined stream repeats the past, so a call that has ended keeps its status. */
  mark(status) {
    if (!this.#ended) fill(this.#status, badge((this.#state = status)));
    this.#ended ||= status === "done" || status === "error";
    this.#draw();
  }

  progress(text, fraction) {
    if (this.#ended) return;
    this.#progress = `${this.#progress}${text.replace(/\n?$/, "\n")}`.slice(-4000);
    fill(this.#status, badge(fraction == null ? "running" : `${Math.round(fraction * 100)}%`, "running"));
    this.#details.refresh();
  }

  finish(result) {
    this.#result = result;
    this.mark(result.is_error ? "error" : "done");
    this.#details.open ||= result.content.some((part) => part.type === "image");
    this.#details.refresh();
  }

  /** A plugin draws only a call that has passed the gates, and cannot hide one that waits or has failed. */
  #draw() {
    const passed = this.#state === "running" || this.#state === "done";
    const forResult = this.#result?.shown;
    const isQuiet = this.#shownForCall?.length === 0 && (!this.#result || forResult?.length === 0);
    this.element.hidden = isQuiet && (passed || this.#state === "pending");
    const blocks = [...((passed && this.#shownForCall) || []), ...(forResult ?? [])];
    if (blocks.length || this.#drawing.firstChild) fill(this.#drawing, content(blocks));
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
