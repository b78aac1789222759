// Building elements. Strings only ever become text nodes or attribute values, never markup.

/** `h("a.big", {href, onclick}, "text", child)`. Attributes and children that are null or false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
    }
  }
  return fill(element, children);
}

/** Replace an element's children. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") element.append(child);
  }
  return element;
}

export function button(label, onclick, kind = "") {
  return h("button", { type: "button", class: kind || null, onclick }, label);
}

export function field(label, control, hint) {
  return h("label.field", h("span", label), control, hint && h("small", hint));
}

export function badge(text, kind = text) {
  return h("span.badge", { "data-kind": kind }, text.replaceAll("_", " "));
}

export function empty(title, ...advice) {
  return h(".empty", h("h2", title), h("p", advice));
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A disclosure whose body is built each time it opens. `refresh()` builds it again if it is open. */
export function fold(selector, summary, build) {
  const body = h(".body");
  const details = h(selector, h("summary", summary), body);
  details.refresh = () => details.open && fill(body, build());
  details.addEventListener("toggle", details.refresh);
  return details;
}

export function table(headings, rows) {
  const head = headings.length > 0 && h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody", rows.map((row) => h("tr", row.map((cell) => h("td", cell)))));
  return h(".scroll", { tabindex: 0 }, h("table", head, body));
}
