// What a paused run or a command is waiting for.

import { correctionDialog } from "./corrections.js";
import { formDialog, reporting } from "./dialogs.js";
import { diff, isDiff } from "./diff.js";
import { button, fill, h } from "./dom.js";
import { moment, valueText, visible } from "./format.js";
import { isEmpty, pathLabel, values, without } from "./tool-card.js";

const HOLD_MS = 700;
const LONG_LINES = 12;
const LONG_CHARACTERS = 1000;
const holds = new WeakMap(); // timers, by button

export class Questions {
  element = h("fieldset.stack", { hidden: true });
  #cards = new Map();
  #respond;
  #mayApprove;

  /** `respond(verb, body)` sends an answer. */
  constructor(respond, mayApprove) {
    [this.#respond, this.#mayApprove] = [respond, mayApprove];
  }

  /** Gives the questions that are new. The others keep their cards, with what was typed in them. */
  show(questions) {
    const over = [...this.#cards.keys()].filter((id) => !questions.some((question) => question.id === id));
    for (const id of over) this.#drop(id);
    const fresh = questions.filter(({ id }) => !this.#cards.has(id));
    for (const question of fresh) {
      const element = card(question, (verb, body) => this.#send(verb, body), { mayApprove: this.#mayApprove, mayEdit: true });
      this.#cards.set(question.id, this.element.appendChild(element));
    }
    if (over.length || fresh.length || this.element.hidden) holdClicks(this.element);
    this.element.hidden = !questions.length;
    return fresh;
  }

  /** While the run goes on, nothing can be answered. */
  suspend() {
    this.element.hidden = true;
  }

  #drop(id) {
    this.#cards.get(id).remove();
    this.#cards.delete(id);
  }

  async #send(verb, body) {
    this.element.disabled = true;
    try {
      await this.#respond(verb, body);
    } finally {
      this.element.disabled = false;
    }
  }
}

/** Cards have come or moved, so a click in the next moment was meant for what was there before. */
export function holdClicks(element) {
  for (const each of element.querySelectorAll("button")) {
    each.disabled = true;
    clearTimeout(holds.get(each));
    holds.set(each, setTimeout(() => (each.disabled = false), HOLD_MS));
  }
}

/** Answer or resume, and give `done` the run. If the agent has changed since the run began, ask first. */
export async function goOn(api, run, verb, body, done) {
  try {
    await done(await api[verb](run, { ...body, wait: false }));
  } catch (error) {
    if (error.code !== "policy_changed") throw error;
    const submit = () => goOn(api, run, verb, { ...body, allow_changed: true }, done);
    formDialog({ title: "The agent has changed", body: h("pre", error.message), action: "Resume anyway", submit });
  }
}

/** No plugin has a say in how this is drawn, and nothing of it is cut off. */
function card(question, respond, { mayApprove, mayEdit }) {
  const problem = h("p.problem", { role: "alert" });
  const answer = (verb, body) => respond(verb, { question_id: question.id, ...body });
  const send = (verb, body) => (fill(problem), answer(verb, body).catch((error) => fill(problem, error.message)));
  const approval = question.kind === "approval";
  // A ^ after a plugin's name marks a parent's plugin.
  const askers = new Set(question.asked_by.map((name) => name.replace(/\^+$/, "")));
  const asker = askers.size > 0 && `Asked by ${[...askers].join(", ")}`;
  const expiry = question.expires_at && `Expires ${moment(question.expires_at)}`;
  const subject = subjectOf(question);
  const edit = mayEdit && !isEmpty(question.arguments) && (() => correctionDialog(question, (changed) => answer("approve", { arguments: changed })));
  const forms = { approval: () => approvalForm(question, send, mayApprove, edit), input: () => answerForm(question, send), result: () => resultForm(send) };
  const element = h(
    "section.question.stack",
    { "aria-label": approval ? "Approval" : "Question" },
    h(".actions", pathLabel(question.path), h("h2.grow", title(question)), h("small", [asker, expiry].filter(Boolean).join(" · "))),
    h("p", visible(question.reason)),
    subject,
    approval && lengthWarning(question),
    forms[question.kind](),
    question.offer && mayApprove && h("small", `Always allow: ${visible(question.offer)}`),
    problem,
  );
  element.addEventListener("click", ignoreSecondClick, { capture: true });
  return element;
}

/** The second click of a double click is no decision, however late it comes. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

/** Only a diff stands for the arguments. A default is left out only if it is empty too. */
function subjectOf({ kind, detail, arguments: all, defaults }) {
  const given = kind !== "input" && values(without(all, defaults.filter((name) => isEmpty(all?.[name]))));
  if (isDiff(detail)) return [diff(detail), given && h("details", h("summary.faint", "Arguments"), given)];
  return [detail && diff(detail), given];
}

/** The buttons are at the end, so the start of a long text may be above the window. */
function lengthWarning({ detail, arguments: all }) {
  const texts = isDiff(detail) ? [detail] : [detail, ...Object.values(all ?? {}).map(valueText)];
  const text = texts.join("\n").trim();
  const lines = text.split("\n").length;
  if (lines <= LONG_LINES && text.length <= LONG_CHARACTERS) return null;
  const length = lines > LONG_LINES ? `${lines} lines` : `${text.length.toLocaleString("en")} characters`;
  return h("p.long", `This is ${length} long. Read it from its top.`);
}

/** The question of a command's run, which cannot wait for a later visit. `answer(body)` sends the answer. */
export function questionDialog(question, answer) {
  const respond = (verb, { text, reason, always }) => answer({ value: text ?? verb === "approve", reason, always });
  return modal("A command asks", card(question, respond, { mayApprove: true, mayEdit: false }), answer);
}

/** A command's own question. */
export function askDialog({ text, choices, default: value }, answer) {
  const send = reporting((given) => answer({ value: given }));
  const input = h("textarea", { rows: Math.min(12, value.split("\n").length + 1), "aria-label": "Your answer", autofocus: true }, value);
  const controls = choices.length ? choices.map((choice) => button(visible(choice), () => send(choice))) : button("Answer", () => send(input.value), "primary");
  const body = h(".stack", h("p.plain", visible(text)), !choices.length && input, h(".actions", button("Cancel", () => dialog.close()), controls));
  const dialog = modal("A command asks", body, answer);
  return dialog;
}

/** Closing it gives no answer, and `dismiss()` takes it away in silence. */
function modal(label, body, answer) {
  let isOpen = true;
  function onclose() {
    dialog.remove();
    if (isOpen) answer({ value: null }).catch(() => {});
  }
  // The dialog itself takes the focus, so that a key which was meant for the composer presses no button.
  const dialog = h("dialog.asking", { "aria-label": label, tabindex: -1, onclose }, body);
  dialog.dismiss = () => ((isOpen = false), dialog.close());
  holdClicks(dialog);
  document.body.appendChild(dialog).showModal();
  (dialog.querySelector("textarea") ?? dialog).focus();
  return dialog;
}

function title({ kind, about, tool }) {
  if (kind === "result") return [h("code", tool), " waits for its result"];
  if (kind !== "approval") return "The agent asks";
  if (about === "input") return "Let this message through?";
  if (about === "reply") return "Allow this reply?";
  return tool ? ["Allow ", h("code", tool), "?"] : "Allow this?";
}

function form(submit, ...controls) {
  return h("form.actions", { onsubmit: (event) => (event.preventDefault(), submit()) }, controls);
}

/** Enter in the reason denies. No key approves but the one pressed on the button. */
function approvalForm(question, send, mayApprove, edit) {
  const reason = h("input", { placeholder: "Reason to deny (optional)", "aria-label": "Reason to deny" });
  const always = question.offer && button("Always allow", () => send("approve", { always: true }));
  const approve = [button("Approve", () => send("approve"), "primary"), always, edit && button("Edit", edit)];
  const allow = mayApprove ? approve : h("small", "Only staff may approve this.");
  return form(() => send("deny", { reason: reason.value }), allow, h("button", "Deny"), reason);
}

function answerForm({ choices }, send) {
  const decline = button("Decline", () => send("deny"), choices.length ? "quiet" : "");
  if (choices.length) return h(".actions", choices.map((choice) => button(visible(choice), () => send("answer", { text: choice }))), decline);
  const text = h("input", { required: true, "aria-label": "Your answer", placeholder: "Your answer" });
  return form(() => send("answer", { text: text.value }), text, h("button.primary", "Answer"), decline);
}

function resultForm(send) {
  const text = h("textarea", { rows: 2, required: true, "aria-label": "The result", placeholder: "The result, as JSON or as text" });
  const give = () => send("giveResult", { result: jsonOrText(text.value) });
  return form(give, text, h("button.primary", "Give the result"), button("Decline", () => send("deny")));
}

function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
