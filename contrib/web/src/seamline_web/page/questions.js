// What a paused run is waiting for.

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
    for (const question of fresh) this.#cards.set(question.id, this.element.appendChild(this.#card(question)));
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

  #card(question) {
    const problem = h("p.problem", { role: "alert" });
    const send = async (verb, body) => {
      this.element.disabled = true;
      await this.#respond(verb, { question_id: question.id, ...body }).catch((error) => fill(problem, error.message));
      this.element.disabled = false;
    };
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

function answerForm(_question, send) {
  const text = h("input", { required: true, "aria-label": "Your answer", placeholder: "Your answer" });
  return form(() => send("answer", { text: text.value }), text, h("button.primary", "Answer"), button("Decline", () => send("deny")));
}
