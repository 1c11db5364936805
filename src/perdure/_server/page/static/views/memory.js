// One memory, and all that a person can do to it. `changed` is called with its id afterwards.

import { get, send } from "../api.js";
import { h, readerHref } from "../dom.js";
import { author, capital, day, dotted } from "../format.js";
import { icon } from "../icons.js";
import { markdown } from "../markdown.js";
import { button, dialog, finder, iconButton, loader, select, toast } from "../parts.js";

const TYPES = ["fact", "preference", "decision", "pattern", "gotcha"];
const ORIGINS = { person: "from you", agent: "from an agent", file: "from a file" };
// Each relation's label on its source memory, and on its target.
const RELATIONS = {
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
  forget: "/api/records/forget",
  undo: "/api/records/undo",
};

async function change(verb, { id, collection }, more) {
  const result = await send("POST", ROUTES[verb], {
    ...(verb === "forget" ? { ids: [id] } : { id }),
    collection,
    ...more,
  });
  if (result.restored === 0) throw new Error("There is nothing left to undo.");
  return result;
}

/** A revision keeps the old tags unless it names others, so taking the last tag away replaces the record. */
async function save(memory, { text, type, tags }) {
  if (!memory?.tags.length || tags.length) return change("save", memory ?? {}, { text, type, tags });
  const address = { id: memory.id, collection: memory.collection };
  const stored = await get("/api/records/one", address);
  await send("PUT", "/api/records", {
    records: [{ ...stored, text, type, tags, updated: null, origin: "person" }],
  });
  return address;
}

export function memoryCard(memory, changed) {
  const act = (verb, more, message, undo) => async () => {
    await change(verb, memory, more);
    toast(message, undo && (() => change(...undo).then(() => changed(memory.id))));
    await changed(memory.id);
  };
  const forget = act("forget", { force: memory.golden }, "Forgotten.", ["undo", memory]);
  const confirm = () =>
    dialog("Forget a golden rule?", h("p", "Your agents will no longer be told of it."), "Forget it", forget);
  const rank = (golden, message) => act("approve", { golden }, message);
  const actions = [
    button("Edit", () => editMemory(memory, changed), ".bare"),
    button("Worked", act("feedback", { success: true }, "Its confidence went up."), ".bare"),
    button("Failed", act("feedback", { success: false }, "Its confidence went down."), ".bare"),
    button("Relate", () => relate(memory, changed), ".bare"),
    memory.golden
      ? button("Make ordinary", rank(false, "No longer a golden rule."), ".bare")
      : button("Make golden", rank(true, "Now a golden rule. No agent can change it."), ".bare"),
    memory.can_undo && button("Undo edit", act("undo", {}, "The earlier version is back."), ".bare"),
    button("Forget", memory.golden ? confirm : forget, ".bare.danger"),
  ];
  const isSuperseded = memory.links.some((link) => link.type === "supersedes" && link.is_incoming);
  const about = dotted(ORIGINS[memory.origin], memory.project, day(memory.updated), author(memory));
  return h(
    `article.card.memory${isSuperseded ? ".superseded" : ""}`,
    { tabindex: "-1", "data-stop": true, "data-id": memory.id, "aria-label": memory.text.slice(0, 80) },
    h(
      ".row.meta",
      memory.golden
        ? h("span.badge.golden", icon("star"), "Golden rule")
        : h("span.badge", capital(memory.type ?? "fact")),
      h("span", about),
      memory.tags.map((tag) => h("span", `#${tag}`)),
      confidence(memory.confidence),
    ),
    memory.title && h("h2", memory.title),
    markdown(memory.text),
    memory.links.length > 0 &&
      h(
        "ul.links",
        memory.links.map((link) => relation(memory, link, changed)),
      ),
    memory.origin === "file" &&
      h(
        ".nudge",
        "Agents are not told of this until you approve it.",
        button("Approve", act("approve", {}, "Approved.")),
      ),
    memory.nominated && h(".nudge", "This has worked time and again. It could be a golden rule."),
    h(".row.actions", actions),
  );
}

function confidence(value) {
  const percent = `${Math.round(value * 100)}%`;
  const bar = h("span.gauge", h("span"));
  bar.firstChild.style.width = percent;
  return h("span.confidence", { title: "Confidence" }, h("span.unseen", "Confidence "), bar, percent);
}

function relation(memory, link, changed) {
  const other = { id: link.id, collection: memory.collection };
  const [holder, target] = link.is_incoming ? [other, memory] : [memory, other];
  const set = (remove) =>
    change("relate", holder, { type: link.type, target: target.id, remove }).then(() => changed(memory.id));
  const remove = () =>
    set(true).then(() => toast("The relation is removed.", link.text && (() => set(false))));
  return h(
    link.type === "contradicts" ? "li.opposed" : "li",
    h("span", RELATIONS[link.type]?.[Number(link.is_incoming)] ?? link.type),
    link.text === null
      ? h("span.quiet", "a forgotten memory")
      : h("a", { href: readerHref(other) }, link.text),
    iconButton("close", "Remove this relation", remove),
  );
}

export function editMemory(memory, changed) {
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && text.form.requestSubmit();
  const placeholder = "One fact, decision or preference, worded to make sense by itself.";
  const text = h("textarea", { rows: "5", required: true, placeholder, onkeydown }, memory?.text);
  const types = [...new Set([...TYPES, memory?.type ?? "fact"])].map((type) => [type, capital(type)]);
  const type = select("Type", Object.fromEntries(types), memory?.type ?? "fact");
  const tags = h("input", { value: memory?.tags.join(", "), placeholder: "home, money" });
  const fields = [
    h("label.field", "Text", text),
    h(".pair", h("label.field", "Type", type), h("label.field", "Tags", tags)),
  ];
  dialog(memory ? "Edit memory" : "New memory", fields, "Save", async () => {
    if (!text.value.trim()) throw new Error("There is nothing to remember. Write some text.");
    const named = tags.value.split(",").map((tag) => tag.trim().replace(/^#/, ""));
    const written = { text: text.value, type: type.value, tags: named.filter(Boolean) };
    const saved = await save(memory, written);
    const isEdited = memory && saved.updated !== memory.updated;
    toast("Saved.", isEdited && (() => change("undo", saved).then(() => changed(saved.id))));
    changed(saved.id);
  });
}

function relate(memory, changed) {
  const names = Object.entries(RELATIONS).map(([type, [name]]) => [type, name]);
  const type = select("Relation", Object.fromEntries(names));
  const choices = h(".choices", { role: "radiogroup", "aria-label": "The other memory" });
  let q = "";
  const load = loader(choices, async () => {
    const { memories } = await get("/page/memories", { q, collection: memory.collection, limit: 8 });
    const others = memories.filter((other) => other.id !== memory.id);
    const choice = ({ id, text }) =>
      h("label", h("input", { type: "radio", name: "other", value: id, required: true }), h("span", text));
    return others.length ? others.map(choice) : h("p.quiet", "There is no other memory like that.");
  });
  const find = finder("Find the other memory", "", (value) => {
    q = value;
    load();
  });
  dialog(
    "Relate this memory",
    [h("p.quiet.clamped", memory.text), h(".pair", type, find), choices],
    "Relate",
    async () => {
      const target = choices.querySelector(":checked")?.value;
      if (!target) throw new Error("Choose the other memory.");
      await change("relate", memory, { type: type.value, target });
      changed(memory.id);
    },
  );
  load();
}
