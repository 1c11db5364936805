// One record, opened at the lines that a hit or a source points at.

import { get, send } from "../api.js";
import { codeTools, whyButton } from "../code.js";
import { fill, h, href } from "../dom.js";
import { author, KINDS, day, dotted, titleOf } from "../format.js";
import { icon } from "../icons.js";
import { drawText } from "../layouts.js";
import { button, follow, loader, toast } from "../parts.js";
import { mark, reveal } from "../ranges.js";
import { memoryCard } from "./memory.js";
import { sharingBadge, sharingButton } from "./sharing.js";

export function reader({ id, collection, lines: span, q, mode, at }, signal) {
  const ends = span?.split("-").map(Number);
  const view = {
    lines: ends && [ends[0], ends.at(-1)],
    at,
    name: /^[\w.$]+$/.test(q ?? "") ? q : "",
    shown: {},
  };
  const article = h("article");
  let drawn = {};
  const show = loader(article, async () => {
    const asked = { id, collection, q, mode, line: view.lines?.[0], at, known: drawn.version };
    const found = await get("/page/record", asked, signal);
    if (found.version === drawn.version) return drawn.node;
    if (!signal.aborted) document.title = `${titleOf(found.record)} · perdure`;
    view.mark = (node) => mark(node, found.words, mode !== "regex");
    const content = found.memory
      ? [h("h1", "Memory"), memoryCard(found.memory, show)]
      : page(found, view, show);
    drawn = { version: found.version, node: h("", content) };
    return drawn.node;
  });
  follow(show, signal);
  const back = () => (history.length > 1 ? history.back() : location.assign(href("search")));
  return {
    node: h(
      ".view.reader",
      button([icon("left"), "Back"], back, ".bare.back", { "data-key": "Escape" }),
      article,
    ),
    load: () => show().then(() => signal.aborted || revealHit(article, view)),
  };
}

function revealHit(article, { at }) {
  const body = article.querySelector(".text");
  if (body) reveal(body, at);
}

function page({ record, date, layout, has_history, is_team, may_change, may_share }, view, show) {
  const body = h(".text");
  const draw = () =>
    fill(
      body,
      record.text
        ? drawText(record, view.isSource ? "source" : layout, view)
        : h("p.quiet", "This record has no text."),
    );
  const nameToggle = () => (view.isSource ? "Show as text" : "Show source");
  const toggle = button(
    nameToggle(),
    () => {
      Object.assign(view, { isSource: !view.isSource, shown: {} });
      fill(toggle, nameToggle());
      reveal(draw(), view.at);
    },
    ".bare",
  );
  const tags = record.tags.map((tag) => h("a.chip", { href: href("search", { tag }) }, `#${tag}`));
  const { collection } = record;
  const header = h(
    "header",
    h("p.meta", dotted(KINDS[record.kind][0], day(date), record.project, author(record))),
    h("h1", { dir: "auto" }, titleOf(record)),
    h("p.meta.path", locate(record)),
    h(
      ".row",
      is_team && sharingBadge(record),
      tags,
      collection !== "default" && h("a.chip", { href: href("search", { collection }) }, collection),
      record.kind === "person" &&
        h("a.chip", { href: href("people", { name: contact(record) }) }, "Briefing"),
      record.kind === "commit" && has_history && whyButton(record),
      h(
        ".row",
        !["code", "plain"].includes(layout) && record.text && toggle,
        may_share && sharingButton(record, show),
        may_change && button("Forget", () => forget(record, show), ".bare.danger"),
      ),
    ),
  );
  return [header, layout === "code" && codeTools(record, body, { ...view, hasHistory: has_history }), draw()];
}

/** Where a record is from. An id that the store made up says nothing. */
function locate({ kind, source, id }) {
  if (kind === "commit") return dotted(source, id.slice(0, 10));
  return source ?? (/^[0-9a-f-]{16,}$|^ask:/.test(id) ? null : id);
}

async function forget({ id, collection, origin }, show) {
  await send("POST", "/api/records/forget", { ids: [id], collection });
  const undo = async () => {
    const { restored } = await send("POST", "/api/records/undo", { id, collection });
    if (restored === 0) throw new Error("There is nothing left to undo.");
    await show();
  };
  toast(origin === "file" ? "Forgotten. The file itself is untouched." : "Forgotten.", undo);
  await show();
}

function contact({ metadata, title }) {
  return metadata.emails?.[0] ?? title;
}
