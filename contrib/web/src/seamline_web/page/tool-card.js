// A tool call: one line, which opens to its arguments, approvals and result. What it changed or started stands below.

import { attachment, isAttachment } from "./attachments.js";
import { content } from "./content.js";
import { diff, isDiff } from "./diff.js";
import { badge, fill, fold, h } from "./dom.js";
import { valueText, visible } from "./format.js";

const OPEN = ["pending", "running", "waiting", "unfinished"];

/** Cards by run and call, since two runs may give their calls the same id. */
export class Cards {
  #byKey = new Map();

  get = (run, id, name) => this.find(run, id) ?? this.#byKey.set(`${run} ${id}`, new ToolCard(id, name)).get(`${run} ${id}`);
  find = (run, id) => this.#byKey.get(`${run} ${id}`);
  latest = (id) => this.all().findLast((card) => card.id === id);
  all = () => [...this.#byKey.values()];

  dropUnseen() {
    for (const [key, card] of this.#byKey) if (!card.element.isConnected) this.#byKey.delete(key);
  }
}

class ToolCard {
  #line = h("span.gist.faint");
  #status = h("span");
  #drawing = h(".stack");
  #below = h(".stack");
  #arguments = {};
  #changedArguments;
  #approvals = [];
  #shownForCall;
  #change;
  #result;
  #progress = "";
  #state = "pending";
  #details;

  constructor(id, name) {
    this.id = id;
    this.#details = fold("details.tool", [h("code", name), this.#line, this.#status], () => this.#body());
    this.element = h(".call.stack", this.#details, this.#drawing, this.#below);
    this.mark("pending");
  }

  /** From a message's part, or from the event `tool_started`, which has the arguments that passed the gates. */
  describe(call) {
    this.#arguments = without(call.arguments, call.defaults);
    this.#shownForCall = call.shown;
    this.#takeDecisions(call);
    this.#draw();
    return this;
  }

  /** A rejoined stream repeats the past, so a call that has ended keeps its status. */
  mark(status) {
    if (OPEN.includes(this.#state)) fill(this.#status, badge((this.#state = status)));
    this.#draw();
  }

  progress(text, fraction) {
    if (!OPEN.includes(this.#state)) return;
    this.#progress = `${this.#progress}${text.replace(/\n?$/, "\n")}`.slice(-4000);
    fill(this.#status, badge(fraction == null ? "running" : `${Math.round(fraction * 100)}%`, "running"));
    this.#details.refresh();
  }

  finish(result) {
    this.#result = result;
    this.#change = result.diff ?? this.#change;
    this.#takeDecisions(result);
    this.#details.open ||= result.content.some(isAttachment);
    this.mark(statusOf(result));
  }

  /** The diff of what the call did. It takes the place of the one that was approved. */
  showChange(text) {
    this.#change = text;
    this.#draw();
  }

  /** Put something below the call, such as the work of a child that it started. */
  append(element) {
    this.#below.append(element);
    this.#draw();
  }

  #takeDecisions({ changed_arguments: changed, approvals }) {
    this.#changedArguments = changed ?? this.#changedArguments;
    this.#approvals = approvals ?? this.#approvals;
  }

  /** A plugin draws only a call that has passed the gates, and cannot hide one that waits or has failed. */
  #draw() {
    fill(this.#line, visible(leaves(this.#given).join(" · ").slice(0, 200)));
    this.#details.refresh();
    const passed = this.#state === "running" || this.#state === "done";
    const forResult = this.#result?.shown;
    const isQuiet = this.#shownForCall?.length === 0 && (!this.#result || forResult?.length === 0) && !this.#below.firstChild;
    this.element.hidden = isQuiet && (passed || this.#state === "pending");
    const blocks = [...((passed && this.#shownForCall) || []), ...(forResult ?? [])];
    const change = this.#change ?? (this.#state === "done" && this.#approvals.findLast(({ detail }) => isDiff(detail))?.detail);
    if (change && !blocks.some(({ type }) => type === "diff")) blocks.push({ type: "diff", text: change });
    if (blocks.length || this.#drawing.firstChild) fill(this.#drawing, content(blocks));
  }

  /** The arguments as they ran. Changed ones come with all their defaults, of which the empty ones are left out. */
  get #given() {
    const changed = Object.entries(this.#changedArguments ?? this.#arguments);
    return Object.fromEntries(changed.filter(([name, value]) => name in this.#arguments || !isEmpty(value)));
  }

  #body() {
    const output = (text) => h("pre", { tabindex: 0 }, text || "(empty)");
    const parts = this.#result?.content.map((part) => (isAttachment(part) ? attachment(part) : output(part.text)));
    const isDrawnBelow = (detail) => this.#state === "done" && isDiff(detail);
    const decision = ({ approved, by, detail }) => [h("small", `${approved ? "Approved" : "Denied"} by ${by}`), detail && !isDrawnBelow(detail) && diff(detail)];
    return [
      values(this.#given),
      this.#changedArguments && h("small", "These differ from the arguments that the model wrote."),
      this.#approvals.map(decision),
      parts ?? (this.#progress && output(this.#progress)),
      !OPEN.includes(this.#state) && !parts && h("small", "Its result is in the timeline."),
    ];
  }
}

/** How a call ended, from its result or the event `tool_finished`. */
export function statusOf({ is_error: isError, outcome }) {
  if (!isError) return "done";
  return outcome === "ok" ? "error" : outcome;
}

function leaves(value) {
  return value && typeof value === "object" ? Object.values(value).slice(0, 20).flatMap(leaves) : [value];
}

export const isEmpty = (value) => !value || (typeof value === "object" && !Object.keys(value).length);

export function without(given, names = []) {
  return Object.fromEntries(Object.entries(given ?? {}).filter(([name]) => !names.includes(name)));
}

export function values(given) {
  const pairs = Object.entries(given ?? {});
  return pairs.length > 0 && h("dl.values", pairs.map(([name, value]) => [h("dt", visible(name)), h("dd", visible(valueText(value)))]));
}

export function pathLabel(path) {
  return path?.length > 0 && h("span.path", `${path.join(" › ")} ›`);
}
