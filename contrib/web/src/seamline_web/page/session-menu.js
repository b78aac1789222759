// What can be done to a whole session.

import { formDialog, reporting, toast } from "./dialogs.js";
import { button, download, field, h } from "./dom.js";
import { iconButton } from "./icons.js";
import { address, go } from "./route.js";

/** `current()` gives the session as last read, and `changed()` reads it again. */
export function sessionMenu({ api, visit, id, branches, current, changed, deleted }) {
  function rename() {
    const input = h("input", { value: current().title, required: true });
    const submit = () => api.rename(id, input.value).then(changed);
    formDialog({ title: "Rename the session", body: field("Title", input), action: "Rename", submit });
    input.select();
  }
  function remove() {
    const body = h("p", `“${current().title || "Untitled"}” and its runs will be gone for good.`);
    async function submit() {
      const { forks } = await api.deleteSession(id, { report: true });
      const links = forks.map(({ session_id: session, title }) => h("li", h("a", { href: address({ session }) }, title || "Untitled")));
      if (forks.length) toast([h("p", "The session is deleted. These forks stay, each with its copy of the messages:"), h("ul", links)], { forNextView: true });
      deleted();
      go({});
    }
    formDialog({ title: "Delete the session?", body, action: "Delete", danger: true, submit });
  }
  const save = (format, extension) => reporting(async () => download(await api.exportSession(id, format), `session-${id}.${extension}`));
  const menu = h(
    ".menu",
    { popover: true },
    button("Rename", rename),
    button("Fork", reporting(() => visit.fork({}))),
    button("Rewind the last message", reporting(() => branches.rewind())),
    button("Export as Markdown", save("markdown", "md")),
    button("Export as text", save("text", "txt")),
    button("Export as JSON", save("json", "json")),
    button("Delete", remove),
  );
  menu.addEventListener("click", () => menu.hidePopover(), { capture: true });
  const opener = iconButton("more", "Session actions");
  opener.popoverTargetElement = menu;
  return [button("Timeline", () => go({ view: "timeline", session: id }), "quiet"), opener, menu];
}
