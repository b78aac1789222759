// Line icons on a grid of 24.

import { h } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  menu: "M4 7h16M4 12h16M4 17h16",
  close: "M6 6l12 12M18 6L6 18",
  attach: "M17 7v9a5 5 0 01-10 0V6.5a3 3 0 016 0V16a1 1 0 01-2 0V8",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13 7l4 4",
  again: "M19 12a7 7 0 11-2-5l2 2M19 4v5h-5",
  branch: "M7 4v16M7 15c0-4 10-2 10-8V4M14 7l3-3 3 3",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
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
