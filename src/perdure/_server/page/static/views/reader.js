// One record, opened at the lines that a hit or a source points at.

import { get, send } from "../api.js";
import { fill, h, href } from "../dom.js";
import { author, KINDS, day, dotted, titleOf } from "../format.js";
import { icon } from "../icons.js";
import { parse, render } from "../markdown.js";
import { button, loader, toast } from "../parts.js";
import { memoryCard } from "./memory.js";

// A long record is shown this many lines or blocks at a time, around the hit.
const WINDOW = 600;

export function reader({ id, collection, lines: span, q, mode }, signal) {
  const ends = span?.split("-").map(Number);
  const lines = ends && [ends[0], ends.at(-1)];
  const article = h("article");
  const show = loader(article, async () => {
    const asked = { id, collection, q, mode, line: lines?.[0] };
    const { record, memory, words, date } = await get("/page/record", asked, signal);
    if (!signal.aborted) document.title = `${titleOf(record)} · perdure`;
    if (memory) return [h("h1", "Memory"), memoryCard(memory, show)];
    return page(record, date, lines, show, (node) => mark(node, words, mode !== "regex"));
  });
  const back = () => (history.length > 1 ? history.back() : location.assign(href("search")));
  return {
    node: h(
      ".view.reader",
      button([icon("left"), "Back"], back, ".bare.back", { "data-key": "Escape" }),
      article,
    ),
    load: () => show().then(() => reveal(article)),
  };
}

function reveal(article) {
  const target = article.querySelector(".found mark") ?? article.querySelector(".found");
  if (target?.getBoundingClientRect().top > innerHeight * 0.7) target.scrollIntoView({ block: "center" });
}

function page(record, date, lines, show, markWords) {
  const text = record.text ?? "";
  const isProse = record.kind === "note" || record.kind === "session";
  const body = h(`.text.${record.kind}`);
  let isSource = record.kind === "code";
  const draw = () => {
    if (!text) return fill(body, h("p.quiet", "This record has no text."));
    if (isSource) return fill(body, numbered(text, lines, markWords));
    return fill(
      body,
      isProse ? prose(record, lines, markWords) : markWords(h(".plain", withoutTitle(record))),
    );
  };
  const toggle = button(
    "Show source",
    () => {
      isSource = !isSource;
      fill(toggle, isSource ? "Show as text" : "Show source");
      reveal(draw());
    },
    ".bare",
  );
  const tags = record.tags.map((tag) => h("a.chip", { href: href("search", { tag }) }, `#${tag}`));
  const { collection } = record;
  const header = h(
    "header",
    h("p.meta", dotted(KINDS[record.kind][0], day(date), record.project, author(record))),
    h("h1", { dir: "auto" }, titleOf(record)),
    h("p.meta.path", record.source ?? record.id),
    h(
      ".row",
      tags,
      collection !== "default" && h("a.chip", { href: href("search", { collection }) }, collection),
      record.kind === "person" &&
        h("a.chip", { href: href("people", { name: contact(record) }) }, "Briefing"),
      h(
        ".row",
        isProse && text && toggle,
        button("Forget", () => forget(record, show), ".bare.danger"),
      ),
    ),
  );
  return [header, draw()];
}

async function forget({ id, collection, origin }, show) {
  await send("POST", "/api/records/forget", { ids: [id], collection });
  const undo = () => send("POST", "/api/records/undo", { id, collection }).then(show);
  toast(origin === "file" ? "Forgotten. The file itself is untouched." : "Forgotten.", undo);
  await show();
}

function withoutTitle({ text, title }) {
  return text.startsWith(`${title}\n`) ? text.slice(title.length + 1) : text;
}

function contact({ metadata, title }) {
  return metadata.emails?.[0] ?? title;
}

function prose({ text, title, kind }, lines, markWords) {
  const blocks = parse(text);
  const top = blocks.findIndex((block) => block.type !== "matter");
  if (blocks[top]?.type === "heading" && blocks[top].text === title) blocks.splice(top, 1);
  const isWhole = lines && blocks.every((block) => block.first >= lines[0] && block.first <= lines[1]);
  const options = { lines: isWhole ? null : lines };
  const draw = (some) =>
    markWords(h(".prose", kind === "session" ? turns(some, options) : render(some, options)));
  return windowed(blocks, lines ? blocks.findIndex((block) => block.last >= lines[0]) : 0, draw);
}

/** A conversation is Markdown with a heading for each speaker. */
function turns(blocks, options) {
  const found = [{ speaker: "", blocks: [] }];
  for (const block of blocks) {
    if (block.level === 2 && /^(User|Assistant)$/.test(block.text))
      found.push({ speaker: block.text, blocks: [] });
    else found.at(-1).blocks.push(block);
  }
  return found
    .filter((turn) => turn.blocks.length)
    .map(({ speaker, blocks }) =>
      h(
        speaker === "User" ? "section.turn.user" : "section.turn",
        speaker && h("h2.label", speaker === "User" ? "You" : speaker),
        render(blocks, options),
      ),
    );
}

function numbered(text, [first, last] = [], markWords) {
  const line = ([text, number]) =>
    h(
      number >= first && number <= last ? "span.line.found" : "span.line",
      { "data-line": number },
      text,
      "\n",
    );
  const all = text.replace(/\n$/, "").split(/\r?\n/);
  const draw = (some) => markWords(h("", some.map(line)));
  const lines = all.map((one, index) => [one, index + 1]);
  return h(".lines", windowed(lines, first ?? 0, draw));
}

function windowed(items, around, draw) {
  const start = Math.max(0, Math.min(around - WINDOW / 3, items.length - WINDOW));
  const further = (label, from, step) => {
    if (from + WINDOW <= 0 || from >= items.length) return null;
    const extend = () => {
      const part = draw(items.slice(Math.max(0, from), from + WINDOW));
      const next = further(label, from + step, step);
      part.tabIndex = -1;
      control.replaceWith(...(step < 0 ? [next, part] : [part, next]).filter(Boolean));
      part.focus({ preventScroll: true });
      if (step < 0) part.scrollIntoView({ block: "end" });
    };
    const control = button(label, extend, ".more");
    return control;
  };
  return [
    further("Show earlier", start - WINDOW, -WINDOW),
    draw(items.slice(start, start + WINDOW)),
    further("Show more", start + WINDOW, WINDOW),
  ];
}

/** Wrap each of the words in a mark. Scripts that are written without spaces have no word boundaries. */
function mark(root, words, wholeWords) {
  if (!words.length) return root;
  const spelled = (word) => {
    const literal = word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
    const isSpaced = wholeWords && (word.length > 1 || word < "\u0e00");
    return isSpaced ? `(?<![\\p{L}\\p{N}_])${literal}(?![\\p{L}\\p{N}_])` : literal;
  };
  const pattern = new RegExp(`(${words.map(spelled).join("|")})`, "u");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts) {
    const pieces = text.data.split(pattern).map((piece, index) => (index % 2 ? h("mark", piece) : piece));
    if (pieces.length > 1) text.replaceWith(fill(new DocumentFragment(), pieces));
  }
  return root;
}
