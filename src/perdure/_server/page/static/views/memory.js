// One memory, and all that a person can do to it. `changed` is called with its id afterwards.

import { send } from "../api.js";
import { h, readerHref } from "../dom.js";
import { author, capital, day, dotted, place } from "../format.js";
import { icon } from "../icons.js";
import { literal } from "../markdown.js";
import { button, dialog, iconButton, toast } from "../parts.js";
import { change, editMemory, listSuccessors, relate, RELATIONS } from "./memory_forms.js";
import { sharingBadge, sharingButton } from "./sharing.js";

const ORIGINS = { person: "from you", agent: "from an agent", file: "from a file" };

export function memoryCard(memory, changed) {
  /** `reverse` takes the memory as it is after the change, and undoes that. */
  const act = (verb, more, message, reverse) => async () => {
    try {
      const result = await change(verb, memory, more);
      toast(message, reverse && (() => reverse(result).then(() => changed(memory.id))));
    } finally {
      await changed(memory.id); // After a refusal too, since the card may be out of date.
    }
  };
  const isSuperseded = listSuccessors(memory).length > 0;
  const about = dotted(describeOrigin(memory), place(memory.project), day(memory.updated), author(memory));
  return h(
    `article.card.memory${isSuperseded ? ".superseded" : ""}`,
    { tabindex: "-1", "data-stop": true, "data-id": memory.id, "aria-label": memory.text.slice(0, 80) },
    h(
      ".row.meta",
      badge(memory, isSuperseded),
      memory.role && sharingBadge(memory),
      h("span", about),
      memory.tags.map((tag) => h("span", `#${tag}`)),
      confidence(memory.confidence),
    ),
    memory.title && h("h2", memory.title),
    h(".beside", literal(memory.text), evidence(memory)),
    memory.links.length > 0 &&
      h(
        "ul.links",
        memory.links.map((link) => relation(memory, link, changed)),
      ),
    nudge(memory, isSuperseded, act, changed),
    h(".row.actions", listActions(memory, isSuperseded, act, changed)),
  );
}

function describeOrigin({ sources, origin, source, role }) {
  if (sources.length) return "learnt from a conversation";
  if (origin !== "person") return ORIGINS[origin];
  return source ? "approved from a file" : role ? "from a person" : ORIGINS.person;
}

function badge(memory, isSuperseded) {
  if (isSuperseded) return h("span.badge.plain", memory.golden ? "Superseded rule" : "Superseded");
  if (memory.golden) return h("span.badge.golden", icon("star"), "Golden rule");
  return h("span.badge", memory.corrects ? "Correction" : capital(memory.type ?? "fact"));
}

function confidence(value) {
  const percent = `${Math.round(value * 100)}%`;
  const bar = h("span.gauge", h("span"));
  bar.firstChild.style.width = percent;
  return h("span.confidence", { title: "Confidence" }, h("span.unseen", "Confidence "), bar, percent);
}

/** The words that it was learnt from, or those that it would replace. */
function evidence({ sources, corrects, collection }) {
  const quote = (text, label, target) =>
    h("figure", h("blockquote", text), h("figcaption", h("a", { href: readerHref(target) }, label)));
  const quotes = sources.map(({ session, line, text }) =>
    quote(text, "Read the conversation", { id: session, collection, line }),
  );
  if (corrects) {
    const label = `The ${corrects.golden ? "golden rule" : "memory"} as it is now`;
    quotes.push(quote(corrects.text, label, { id: corrects.id, collection }));
  }
  return quotes.length > 0 && h(".evidence", quotes);
}

function isAwaitingReview({ origin, sources }) {
  return origin === "file" || (origin !== "person" && sources.length > 0);
}

/** What the memory waits for. */
function nudge(memory, isSuperseded, act, changed) {
  const { version, corrects, muted, may_change } = memory;
  const box = (text, ...buttons) => h(".nudge", h("span", text), h(".row", buttons));
  if (muted) {
    const unmute = () => send("DELETE", `/api/mutes/${muted.key}`).then(() => changed(memory.id));
    return box(`You marked this as ${muted.reason}, so agents do not get it.`, button("Unmark", unmute));
  }
  if (!isAwaitingReview(memory)) {
    const isProposed = memory.nominated && !isSuperseded;
    return isProposed && box("This has worked time and again. It could be a golden rule.");
  }
  const drop =
    may_change &&
    button(
      "Drop",
      act("forget", {}, "Dropped.", () => change("undo", memory)),
    );
  const approve = (label, message, verb) =>
    may_change &&
    button(
      label,
      act("approve", { version }, message, (result) => change(verb, result)),
    );
  if (corrects) {
    const text = "Its file has a new text. Agents get the earlier one until you approve this.";
    return box(text, approve("Approve", "Corrected.", "undo"), drop);
  }
  if (memory.origin === "file")
    return box(
      "Agents are not told of this until you approve it.",
      approve("Approve", "Approved.", "withdraw"),
    );
  return box("Agents get this already. Should it stay?", approve("Keep", "Kept.", "withdraw"), drop);
}

function listActions(memory, isSuperseded, act, changed) {
  const { version, golden, may_change, role } = memory;
  if (memory.corrects) return [];
  const bare = (label, action) => button(label, action, ".bare");
  const forget = act("forget", { force: golden }, "Forgotten.", () => change("undo", memory));
  const confirm = () =>
    dialog("Forget a golden rule?", h("p", "Your agents will no longer be told of it."), "Forget it", forget);
  const rank = (label, message) =>
    bare(
      label,
      act("approve", { golden: !golden, version }, message, async (result) => {
        await change("approve", result, { golden, version });
        if (isAwaitingReview(memory)) await change("withdraw", result);
      }),
    );
  const mayRate = may_change || (role === "member" && !golden);
  const mayRank = may_change && (!role || role === "admin" || memory.private);
  const wasApproved = memory.origin === "person" && !golden && (memory.source || memory.sources.length > 0);
  const undo = act("undo", {}, "The earlier version is back.", () => change("redo", memory));
  return [
    may_change && !memory.is_file && bare("Edit", () => editMemory(memory, changed)),
    mayRate && bare("Worked", act("feedback", { success: true }, "Its confidence went up.")),
    mayRate && bare("Failed", act("feedback", { success: false }, "Its confidence went down.")),
    may_change && memory.origin !== "file" && bare("Relate", () => relate(memory, changed)),
    mayRank && golden && rank("Make ordinary", "No longer a golden rule."),
    mayRank && !golden && !isSuperseded && rank("Make golden", "Now a golden rule. No agent can change it."),
    may_change && wasApproved && bare("Review again", act("withdraw", {}, "It waits for review again.")),
    may_change && memory.can_undo && bare("Undo edit", undo),
    memory.may_share && !memory.is_file && sharingButton(memory, changed),
    may_change && button("Forget", golden ? confirm : forget, ".bare.danger"),
  ];
}

function relation(memory, link, changed) {
  const other = { id: link.id, collection: memory.collection };
  const [holder, target] = link.is_incoming ? [other, memory] : [memory, other];
  const mayRemove = link.is_incoming ? !memory.locked.includes(link.id) : memory.may_change;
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
    mayRemove && iconButton("close", "Remove this relation", remove),
  );
}
