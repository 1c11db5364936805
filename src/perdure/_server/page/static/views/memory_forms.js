// The requests that change a memory, and the forms for writing and relating one.

import { get, send } from "../api.js";
import { fill, h } from "../dom.js";
import { capital } from "../format.js";
import { dialog, finder, loader, pager, select, toast } from "../parts.js";

const TYPES = ["fact", "preference", "decision", "pattern", "gotcha"];
// Each relation's label on its source memory, and on its target.
export const RELATIONS = {
  relates_to: ["Relates to", "Relates to"],
  supersedes: ["Supersedes", "Superseded by"],
  caused_by: ["Caused by", "Led to"],
  contradicts: ["Contradicts", "Contradicted by"],
};
const ROUTES = {
  save: "/api/memories",
  feedback: "/api/memories/feedback",
  relate: "/api/memories/relations",
  approve: "/api/memories/approve",
  withdraw: "/api/memories/withdraw",
  forget: "/api/records/forget",
  undo: "/api/records/undo",
  redo: "/api/records/redo",
};
const CONFLICT = 409;
const CHOICES = 8;

export async function change(verb, { id, collection }, more) {
  const result = await send("POST", ROUTES[verb], {
    ...(verb === "forget" ? { ids: [id] } : { id }),
    collection,
    ...more,
  });
  if (result.restored === 0) throw new Error("There is nothing left to undo.");
  if (result.forgotten === 0) throw new Error("It was forgotten already.");
  return result;
}

export function listSuccessors(memory) {
  return memory.links.filter((link) => link.type === "supersedes" && link.is_incoming);
}

/** Without a memory it is a new one. `role` is the login's in a team's store. */
export function editMemory(memory, changed, role) {
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && text.form.requestSubmit();
  const placeholder = "One fact, decision or preference, worded to make sense by itself.";
  const text = h("textarea", { rows: "5", required: true, placeholder, onkeydown }, memory?.text);
  text.selectionStart = text.value.length;
  const types = [...new Set([...TYPES, memory?.type ?? "fact"])].map((type) => [type, capital(type)]);
  const type = select("Type", Object.fromEntries(types), memory?.type ?? "fact");
  const tags = h("input", { value: memory?.tags.join(", "), placeholder: "home, money" });
  const hidden = h("input", { type: "checkbox", checked: role === "reader", disabled: role === "reader" });
  const newer = h("");
  const fields = [
    h("label.field", "Text", text),
    h(".pair", h("label.field", "Type", type), h("label.field", "Tags", tags)),
    role && h("label.option", hidden, "Keep it private, on this machine"),
    newer,
  ];

  /** The store refused the form. Show what it would have overwritten, and let a second Save do so. */
  async function showConflict() {
    const { id, collection } = memory;
    memory = await get(`/api/memories/${encodeURIComponent(id)}`, { collection }).catch((error) => {
      if (error.cause !== 404) throw error;
    });
    if (!memory)
      throw new Error("This memory was forgotten meanwhile. Save again to keep yours as a new one.");
    const about = [capital(memory.type ?? "fact"), ...memory.tags.map((tag) => `#${tag}`)].join(" ");
    fill(newer, h(".evidence", h("figure", h("blockquote", memory.text), h("figcaption", `Now: ${about}`))));
    throw new Error("This memory has changed since you opened it. Save again to replace that with yours.");
  }

  dialog(memory ? "Edit memory" : "New memory", fields, "Save", async () => {
    if (!text.value.trim()) throw new Error("There is nothing to remember. Write some text.");
    const named = tags.value.split(",").map((tag) => tag.trim().replace(/^#/, ""));
    const written = { text: text.value, type: type.value, tags: named.filter(Boolean) };
    const more = { version: memory?.version, private: hidden.checked || undefined };
    const saved = await change("save", memory ?? {}, { ...written, ...more }).catch((error) =>
      error.cause === CONFLICT ? showConflict() : Promise.reject(error),
    );
    report(saved, memory, text.value, changed);
    changed(saved.id);
  });
}

function report(saved, before, typed, changed) {
  const successors = listSuccessors(saved);
  const masked = saved.text === typed ? "" : " A secret was masked, because the team can read it.";
  if (before) {
    const undo =
      saved.version !== before.version && (() => change("undo", saved).then(() => changed(saved.id)));
    toast(`Saved.${successors.length ? " It is still superseded." : ""}${masked}`, undo);
  } else if (successors.length) offerToRestore(saved, successors, changed);
  else toast(saved.was_known ? `You have this ${saved.type ?? "memory"} already.` : `Saved.${masked}`);
}

function offerToRestore(memory, successors, changed) {
  const body = [
    h("p", "You saved this text before. Agents do not get it, because it was replaced by:"),
    h(
      ".evidence",
      successors.map(({ text }) => h("figure", h("blockquote", text))),
    ),
  ];
  const title = "This memory is superseded";
  if (successors.some(({ id }) => memory.locked.includes(id))) return dialog(title, body, "Close");
  dialog(title, body, "Use it again", async () => {
    const relation = { type: "supersedes", target: memory.id, remove: true };
    for (const { id } of successors) await change("relate", { id, collection: memory.collection }, relation);
    toast("It is no longer superseded.");
    changed(memory.id);
  });
}

export function relate(memory, changed) {
  const names = Object.entries(RELATIONS).map(([type, [name]]) => [type, name]);
  const type = select("Relation", Object.fromEntries(names), null, () => load());
  const choices = h(".choices", { role: "radiogroup", "aria-label": "The other memory" });
  const pages = pager(choices, () => load(), { size: CHOICES });
  let q = "";
  let chosen = null;
  const choice = (other) => {
    const opposes = type.value === "supersedes" || type.value === "contradicts";
    const disabled = other.golden && opposes && !other.may_change;
    const checked = other.id === chosen?.id && !disabled;
    const radio = { type: "radio", name: "other", required: true, "data-stop": true, "data-id": other.id };
    return h(
      "label",
      h("input", { ...radio, checked, disabled, onchange: () => (chosen = other) }),
      h("span", other.text),
      other.golden && h("small.badge.golden", "Golden rule"),
    );
  };
  const load = loader(choices, async () => {
    const { memories, total } = await get("/page/memories", {
      q,
      collection: memory.collection,
      limit: pages.limit,
    });
    const others = memories.filter((other) => other.id !== memory.id);
    if (!others.length) return h("p.quiet", "There is no other memory like that.");
    return [others.map(choice), pages.end(others.length, total > memories.length)];
  });
  const find = finder("Find the other memory", "", (value) => {
    q = value;
    pages.reset();
    load();
  });
  const link = () => change("relate", memory, { type: type.value, target: chosen.id });
  const body = [h("p.quiet.clamped", memory.text), h(".pair", type, find), choices];
  dialog("Relate this memory", body, "Relate", async () => {
    if (!choices.querySelector(":checked")) throw new Error("Choose the other memory.");
    if (chosen.golden && type.value === "supersedes") return confirmReplacing(memory, chosen, link, changed);
    await link();
    changed(memory.id);
  });
  load();
}

function confirmReplacing(memory, rule, link, changed) {
  const promote = h("input", { type: "checkbox" });
  const body = [
    h("p", "Your agents will no longer be told of this rule:"),
    h(".evidence", h("figure", h("blockquote", rule.text))),
    !memory.golden && h("label.option", promote, "Make its successor a golden rule"),
  ];
  dialog("Supersede a golden rule?", body, "Supersede it", async () => {
    if (promote.checked) await change("approve", memory, { golden: true, version: memory.version });
    await link();
    changed(memory.id);
  });
}
