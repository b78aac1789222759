// Approving with changed arguments, or with a workflow's changed state.

import { formDialog } from "./dialogs.js";
import { field, h } from "./dom.js";
import { valueText, visible } from "./format.js";

/** `approve(changed)` gets only the values that the user changed, or null if there are none. */
export function correctionDialog({ arguments: given, tool }, approve) {
  const entries = Object.entries(given).map(([name, value]) => {
    const text = valueText(value);
    const control = h("textarea.source", { rows: Math.min(12, text.split("\n").length + Math.floor(text.length / 60)), spellcheck: "false" }, text);
    return { name, value, control, before: control.value };
  });
  function submit() {
    const changed = entries.filter(({ control, before }) => control.value !== before);
    return approve(changed.length ? Object.fromEntries(changed.map((entry) => [entry.name, edited(entry)])) : null);
  }
  const body = entries.map(({ name, value, control }) => field(visible(name), control, typeof value !== "string" && "As JSON."));
  formDialog({ title: tool ? `Change the call of ${tool}` : "Change before approving", body, action: "Approve as changed", submit });
}

function edited({ name, value, control }) {
  // A text area has only \n, and a text that had \r\n must keep it.
  if (typeof value === "string") return value.includes("\r\n") ? control.value.replaceAll("\n", "\r\n") : control.value;
  try {
    return JSON.parse(control.value);
  } catch {
    throw new Error(`${name} is not valid JSON. Put a text in double quotes.`);
  }
}
