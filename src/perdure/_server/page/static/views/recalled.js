// What hooks handed to agents. A person marks what is wrong or stale, and agents no longer get it.

import { send } from "../api.js";
import { h, href, readerHref } from "../dom.js";
import { clock, counted, day, dotted, KINDS, place } from "../format.js";
import { button, chips, empty, follow, loader, toast } from "../parts.js";
import { fold, frame, getList, pagerOf, said } from "./activity.js";

const PAGE = 20;
const UNFOLDED = 4;
const GROUPS = { "": "All", marked: "Marked wrong or stale" };
const EVENTS = {
  start: "At the start of a session",
  compact: "After a compaction",
  subagent: "To a subagent",
  prompt: "With a prompt",
  failure: "After a command failed",
  edit: "After a file was edited",
};

export function recalled({ session = "", group = "" }, signal, keepInAddress) {
  const list = h("");
  const pages = pagerOf(list, () => load(), PAGE);
  const opened = new Set();

  const load = loader(list, () => {
    keepInAddress({ session, group });
    return group ? listMarked() : listRecalls();
  });
  follow(load, signal);

  async function listRecalls() {
    const { recalls, total } = await getList(
      "/api/recalled/quotations",
      { session, limit: pages.limit },
      signal,
    );
    const all = session && [" in this session. ", h("a", { href: href("recalled") }, "Show all sessions")];
    if (!total) {
      const text = "Hooks add to a prompt only what is likely to help with it.";
      return empty("ask", session ? "This session was told nothing" : "Nothing was handed over yet", text);
    }
    return [
      h("p.summary", { role: "status" }, `Handed over ${counted(total, "time")}`, all),
      h("ul.cards", recalls.map(drawRecall)),
      pages.end(recalls.length, total),
    ];
  }

  function drawRecall({ time, session, event, title, prompt, quotations, missing }) {
    const drawn = quotations.map((one) => quotation(one, load));
    const rest = drawn.splice(UNFOLDED);
    const where = title && [" · ", h("a", { href: readerHref({ id: session }) }, title)];
    return h(
      "li",
      h(
        "article.card.recall",
        { tabindex: "-1", "data-stop": true, "data-id": time, "aria-label": EVENTS[event] ?? event },
        h("h2", EVENTS[event] ?? event),
        h("p.meta", `${day(time)}, ${clock(time)}`, where),
        prompt && h("p.asked", prompt),
        drawn,
        rest.length > 0 && fold(opened, time, `${rest.length} more`, rest),
        missing > 0 && h("p.meta", `No longer in the store: ${missing}.`),
      ),
    );
  }

  async function listMarked() {
    const { quotations, total } = await getList("/api/mutes", { limit: pages.limit }, signal);
    if (!total)
      return empty("check", "Nothing is marked", "A mark ends by itself when its text is rewritten.");
    const card = (one) =>
      h(
        "li.card.recall",
        { tabindex: "-1", "data-stop": true, "data-id": one.muted.key },
        quotation(one, load),
      );
    return [
      h("p.summary", { role: "status" }, counted(total, "mark")),
      h("ul.cards", quotations.map(card)),
      pages.end(quotations.length, total),
    ];
  }

  const choose = (value) => {
    group = value;
    pages.reset();
    load();
  };
  return { node: frame("recalled", h(".filters", chips("Show", GROUPS, group, choose)), list), load };
}

function quotation(one, changed) {
  const { kind, muted, lines } = one;
  const isFile = kind !== "memory" && kind !== "session";
  const name = isFile ? dotted(place(one.source) ?? one.title, `line ${lines[0]}`) : one.title;
  const label = one.golden ? "Golden rule" : KINDS[kind][0];
  const target = kind === "memory" ? { ...one, lines: null } : one;
  return h(
    `.quotation${muted ? ".muted" : ""}`,
    { role: "group", "aria-label": (one.text || one.request).slice(0, 80) },
    h(
      ".row.meta",
      h("a", { href: readerHref(target) }, h(`span.badge${one.golden ? ".golden" : ""}`, label), name),
      one.has_changed && h("span", "It was edited since. This is its text now."),
      h(".row", listActions(one, changed)),
    ),
    one.request && h("p.asked", one.request),
    one.text && (kind === "session" ? said(one.text) : h(".clipped", h(isFile ? "pre" : "p", one.text))),
  );
}

function listActions({ id, collection, lines, digest, muted, golden, is_superseded }, changed) {
  // A redraw keeps the focus on a button that is equal, so each must differ from those of other quotations.
  const own = { "data-for": digest };
  const unmark = (key) => send("DELETE", `/api/mutes/${key}`).finally(changed);
  const mark = (reason) => async () => {
    const { key } = await send("POST", "/api/mutes", { id, collection, lines, digest, reason }).finally(
      changed,
    );
    toast(`Marked as ${reason}. Your agents no longer get it.`, () => unmark(key));
  };
  if (muted)
    return [
      h("span.badge.missing", `Marked ${muted.reason}`),
      button("Unmark", () => unmark(muted.key), ".bare", own),
    ];
  if (is_superseded) return h("span", "Superseded since");
  if (golden) return h("a.button.bare", { href: readerHref({ id, collection }) }, "Open the rule");
  return [button("Wrong", mark("wrong"), ".bare.danger", own), button("Stale", mark("stale"), ".bare", own)];
}
