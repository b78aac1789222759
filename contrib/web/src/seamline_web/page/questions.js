// What a paused run or a command is waiting for.

import { reporting } from "./dialogs.js";
import { diff } from "./diff.js";
import { button, fill, h } from "./dom.js";
import { moment, visible } from "./format.js";
import { pathLabel, values } from "./tool-card.js";

export class Questions {
  element = h("fieldset.stack", { hidden: true });
  #cards = new Map();
  #respond;

  /** `respond(verb, body)` sends an answer. */
  constructor(respond) {
    this.#respond = respond;
  }

  /** Gives the questions that are new. The others keep their cards, with what was typed in them. */
  show(questions) {
    for (const id of this.#cards.keys()) if (!questions.some((question) => question.id === id)) this.#drop(id);
    const fresh = questions.filter(({ id }) => !this.#cards.has(id));
    for (const question of fresh) this.#cards.set(question.id, this.element.appendChild(card(question, (verb, body) => this.#send(verb, body))));
    [this.element.hidden, this.element.disabled] = [!questions.length, false];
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

/** No plugin has a say in how this is drawn. */
function card(question, respond) {
  const problem = h("p.problem", { role: "alert" });
  const send = (verb, body) => respond(verb, { question_id: question.id, ...body }).catch((error) => fill(problem, error.message));
  const approval = question.kind === "approval";
  const asker = question.asked_by?.length > 0 && `Asked by ${question.asked_by.join(", ")}`;
  const expiry = question.expires_at && `Expires ${moment(question.expires_at)}`;
  const given = approval && values(question.arguments);
  return h(
    "section.question.stack",
    { "aria-label": approval ? "Approval" : "Question" },
    h(".actions", pathLabel(question.path), h("h2.grow", title(question)), h("small", [asker, expiry].filter(Boolean).join(" · "))),
    h("p", visible(question.reason)),
    question.detail ? [diff(question.detail), given && h("details", h("summary.faint", "Arguments"), given)] : given,
    (approval ? approvalForm : answerForm)(question, send),
    question.offer && h("small", `Always allow: ${visible(question.offer)}`),
    problem,
  );
}

/** The question of a command's run, which cannot wait for a later visit. `answer(body)` sends the answer. */
export function questionDialog(question, answer) {
  const respond = (verb, { text, reason, always }) => answer({ value: text ?? verb === "approve", reason, always });
  return modal("A command asks", card(question, respond), answer);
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
  document.body.appendChild(dialog).showModal();
  (dialog.querySelector("textarea") ?? dialog).focus();
  return dialog;
}

function title({ kind, about, tool }) {
  if (kind !== "approval") return "The agent asks";
  if (about === "input") return "Let this message through?";
  if (about === "reply") return "Allow this reply?";
  return tool ? ["Allow ", h("code", tool), "?"] : "Allow this?";
}

function form(submit, ...controls) {
  return h("form.actions", { onsubmit: (event) => (event.preventDefault(), submit()) }, controls);
}

/** Enter in the reason denies. No key approves but the one pressed on the button. */
function approvalForm(question, send) {
  const reason = h("input", { placeholder: "Reason to deny (optional)", "aria-label": "Reason to deny" });
  const always = question.offer && button("Always allow", () => send("approve", { always: true }));
  const approve = button("Approve", () => send("approve"), "primary");
  return form(() => send("deny", { reason: reason.value }), approve, always, h("button", "Deny"), reason);
}

function answerForm({ choices }, send) {
  const decline = button("Decline", () => send("deny"), choices.length ? "quiet" : "");
  if (choices.length) return h(".actions", choices.map((choice) => button(visible(choice), () => send("answer", { text: choice }))), decline);
  const text = h("input", { required: true, "aria-label": "Your answer", placeholder: "Your answer" });
  return form(() => send("answer", { text: text.value }), text, h("button.primary", "Answer"), decline);
}
