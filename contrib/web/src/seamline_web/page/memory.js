// The memory editor.

import { announce, formDialog } from "./dialogs.js";
import { badge, button, empty, field, fill, h } from "./dom.js";
import { moment } from "./format.js";

const LIMIT = 200;

export async function memory({ api, agent, root, tools, title }) {
  title("Memory");
  if (!agent.memory) {
    return fill(root, empty("This agent has no memory", "Add ", h("code", "[plugins.memory]"), " to its file, and start the server again."));
  }
  const list = h(".stack");
  let typing;
  let asked = 0;
  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => load().catch((error) => fill(list, h("p.problem", { role: "alert" }, error.message))), 200);
  }
  const search = h("input", { type: "search", placeholder: "Search notes", "aria-label": "Search notes", oninput });
  const adder = button("Add a note", add, "primary");

  async function load() {
    const [mine, q] = [++asked, search.value.trim()];
    const { notes } = await api.notes({ q, limit: LIMIT });
    if (mine !== asked) return;
    const nothing = q ? empty("Nothing matches", "Try other words.") : empty("No notes yet", "What you or the agent save here lasts across sessions.");
    const cut = notes.length === LIMIT && h("p.faint", `These are the first ${LIMIT}. Search to find the others.`);
    fill(list, notes.length ? h("ul.rows", notes.map(row)) : nothing, cut);
  }
  const saving = (change, said) => async () => {
    await change();
    await load();
    announce(said);
    setTimeout(() => adder.focus());
  };
  function add() {
    const text = h("textarea", { rows: 4, required: true });
    const scope = h("select", h("option", { value: "" }, "The agent's default"), ["user", "project", "agent"].map((name) => h("option", name)));
    const submit = saving(() => api.addNote({ text: text.value, scope: scope.value || undefined }), "Saved.");
    formDialog({ title: "Add a note", body: [field("Note", text), field("Scope", scope)], action: "Save", submit });
  }
  function edit(note) {
    const text = h("textarea", { rows: 4, required: true }, note.text);
    const submit = saving(() => text.value === note.text || api.editNote(note.id, text.value), "Saved.");
    formDialog({ title: "Edit the note", body: field("Note", text), action: "Save", submit });
  }
  function forget(note) {
    const submit = saving(() => api.deleteNote(note.id), "Forgotten.");
    formDialog({ title: "Forget this note?", body: h("p", note.text), action: "Forget", danger: true, submit });
  }
  function row(note) {
    const facts = [note.kind, note.pinned && "pinned", ...note.tags.map((tag) => `#${tag}`), note.created && moment(note.created), note.expires && `expires ${moment(note.expires)}`];
    const actions = [button("Edit", () => edit(note), "quiet"), button("Forget", () => forget(note), "quiet")];
    return h("li.row", h("p", note.text), h(".actions", badge(note.scope, "plugin"), h("small.grow", facts.filter(Boolean).join(" · ")), actions));
  }
  await load();
  fill(tools, adder);
  fill(root, h(".panel", search, list));
}
