// Interruptions: a form in a modal dialog, a passing message, and words for screen readers.

import { button, fill, h } from "./dom.js";
import { iconButton } from "./icons.js";

const TOAST_MS = 15_000;
let toastTimer;
let toastIsForNextView = false;

/** Show a form. It closes once `submit` succeeds, and otherwise shows the error and keeps what was typed. */
export function formDialog({ title, body, action, danger = false, submit }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h(danger ? "button.danger" : "button.primary", action);
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await submit();
      dialog.close();
    } catch (error) {
      fill(problem, error.message);
    }
    busy = false;
  }
  const actions = h(".actions", button("Cancel", () => dialog.close()), confirm);
  const form = h("form", { onsubmit }, h("h2", title), body, problem, actions);
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.appendChild(dialog).showModal();
  return dialog;
}

/** It goes after a while, and when the user goes elsewhere, unless it is `forNextView`. */
export function toast(text, { forNextView = false } = {}) {
  const place = document.getElementById("toast");
  fill(place, h("span", text), iconButton("close", "Dismiss", clearToast));
  toastIsForNextView = forNextView;
  clearInterval(toastTimer);
  toastTimer = setInterval(() => place.matches(":hover, :focus-within") || clearToast(), TOAST_MS);
}

function clearToast() {
  clearInterval(toastTimer);
  fill(document.getElementById("toast"));
}

export function leaveToast() {
  if (!toastIsForNextView) clearToast();
  toastIsForNextView = false;
}

/** An event handler that shows its failure. */
export function reporting(action) {
  return async (...given) => {
    clearToast();
    try {
      await action(...given);
    } catch (error) {
      toast(error.message);
    }
  };
}

export function announce(text) {
  const region = document.getElementById("announcer");
  region.append(h("p", text));
  if (region.children.length > 5) region.firstChild.remove();
}
