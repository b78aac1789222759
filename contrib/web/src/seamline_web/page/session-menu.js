// What can be done to a whole session.

import { formDialog, reporting, toast } from "./dialogs.js";
import { button, field, h } from "./dom.js";
import { iconButton } from "./icons.js";
import { address, go } from "./route.js";

/** `current()` gives the session as last read, and `changed()` reads it again. */
export function sessionMenu(api, visit, id, current, changed) {
  function rename() {
    const input = h("input", { value: current().title, required: true });
    const submit = () => api.rename(id, input.value).then(changed);
    formDialog({ title: "Rename the session", body: field("Title", input), action: "Rename", submit });
    input.select();
  }
  function fork() {
    const count = current().messages;
    const keep = h("input", { type: "number", min: 0, max: count, value: count, required: true });
    const body = field("Messages to keep", keep, `The fork starts as a copy. Keep fewer than ${count} to rewind.`);
    const submit = () => visit.fork(keep.valueAsNumber < count ? { keep: keep.valueAsNumber } : {});
    formDialog({ title: "Fork the session", body, action: "Fork", submit });
  }
  function remove() {
    const body = h("p", `“${current().title || "Untitled"}” and its runs will be gone for good.`);
    async function submit() {
      const { forks } = await api.deleteSession(id, { report: true });
      const links = forks.map(({ session_id: session, title }) => h("li", h("a", { href: address({ session }) }, title || "Untitled")));
      if (forks.length) toast([h("p", "The session is deleted. These forks stay, each with its copy of the messages:"), h("ul", links)]);
      go({});
    }
    formDialog({ title: "Delete the session?", body, action: "Delete", danger: true, submit });
  }
  const download = (format, extension) =>
    reporting(async () => {
      const href = URL.createObjectURL(await api.exportSession(id, format));
      h("a", { href, download: `session-${id}.${extension}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    });
  const menu = h(
    ".menu",
    { popover: true },
    button("Rename", rename),
    button("Fork", fork),
    button("Export as Markdown", download("markdown", "md")),
    button("Export as JSON", download("json", "json")),
    button("Delete", remove),
  );
  menu.addEventListener("click", () => menu.hidePopover(), { capture: true });
  const opener = iconButton("more", "Session actions");
  opener.popoverTargetElement = menu;
  return [button("Timeline", () => go({ view: "timeline", session: id }), "quiet"), opener, menu];
}
