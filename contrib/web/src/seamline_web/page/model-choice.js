// The button that names the session's model, and changes it.

import { formDialog } from "./dialogs.js";
import { button, field, fill, h } from "./dom.js";
import { stored } from "./preferences.js";

const MAX_RECENT = 8;
const recent = stored("models");

export class ModelChoice {
  element = button("", () => this.#choose(), "quiet model");
  #context;

  constructor({ info, agent, visit }) {
    this.#context = { info, agent, visit };
    this.show();
  }

  show() {
    const { info, visit } = this.#context;
    const model = visit.surroundings.model ?? "No model";
    fill(this.element, model);
    this.element.ariaLabel = `Model: ${model}`;
    this.element.hidden = visit.surroundings.model === undefined || !(info.staff || info.allowed_models.length);
  }

  /** Staff may type any name. Others choose their usual model, or one of the app's list. */
  #choose() {
    const { info, agent, visit } = this.#context;
    const current = visit.surroundings.model;
    const used = info.staff ? JSON.parse(recent.get() || "[]") : [];
    const usual = [info.model ?? agent.model, info.staff && agent.model];
    const names = [...new Set([current, ...usual, ...info.allowed_models, ...used])].filter(Boolean);
    const options = names.map((name) => h("option", { value: name }, name));
    const control = info.staff ? h("input", { list: "models", required: true, placeholder: current }) : h("select", options);
    async function submit() {
      const model = control.value.trim();
      if (model !== current) await visit.chooseModel(model);
      recent.set(JSON.stringify([...new Set([model, ...used])].slice(0, MAX_RECENT)));
    }
    const hint = `${info.staff ? "Write it as PROVIDER:NAME. " : ""}It answers from the next message on.`;
    const body = [field("Model", control, hint), info.staff && h("datalist", { id: "models" }, options)];
    formDialog({ title: "Choose the model", body, action: "Choose", submit });
  }
}
