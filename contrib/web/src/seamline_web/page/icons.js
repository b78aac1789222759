// Line icons on a grid of 24.

import { h } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  menu: "M4 7h16M4 12h16M4 17h16",
  close: "M6 6l12 12M18 6L6 18",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  more: "M5 12h1M11.5 12h1M18 12h1",
  theme: "M12 4a8 8 0 100 16 8 8 0 000-16zM12 4v16M12 9h7M12 15h7",
};

export function iconButton(name, label, onclick) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return h("button.icon", { type: "button", "aria-label": label, title: label, "data-icon": name, onclick }, svg);
}
