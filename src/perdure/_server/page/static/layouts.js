// A record's text as nodes. The server names the layout; only Markdown is ever read as Markdown.

import { colour } from "./code.js";
import { h } from "./dom.js";
import { clock, date, dotted } from "./format.js";
import { isWithin, parse, render } from "./markdown.js";
import { button } from "./parts.js";

// A long record is shown this many lines or blocks at a time, around the hit.
const WINDOW = 600;
// The lines before a part decide whether it starts in a comment or a string.
const CONTEXT_LINES = 1000;
const SPEAKER = /^(User|Task|Assistant)(?: \((\d{4}-[\d\-T:]+Z)?(?:, )?(.*)\))?$/;
const SPEAKERS = { User: "You", Task: "Task", Assistant: "Assistant" };

/**
 * `view.lines` are the hit's first and last line, and `view.mark` marks the query's words in a node.
 * `view.shown` remembers which part is drawn, so that it is the same after the record has changed.
 */
export function drawText(record, layout, view) {
  const texts = record.text.replace(/\n$/, "").split(/\r?\n/);
  const isWhole = view.lines?.[0] <= 1 && view.lines[1] >= texts.length;
  const lines = isWhole && layout !== "code" ? null : view.lines;
  if (layout === "markdown") return drawMarkdown(record, texts, { ...view, lines });
  let page = 1;
  const all = texts.map((text, index) => ({
    text,
    first: index + 1,
    last: index + 1,
    part: (index === 0 || texts[index - 1].endsWith("\f")) && page++,
  }));
  if (layout === "code" || layout === "source") {
    const name = layout === "code" ? (record.source ?? record.title ?? record.id) : null;
    return h(
      ".lines",
      windowed(all, { ...view, lines }, (some) => drawNumbered(some, texts, name, view)),
    );
  }
  if (
    layout === "plain" ? texts[0] === record.title : layout === "document" && texts[0] === `# ${record.title}`
  )
    all.shift();
  const draw = (some) =>
    view.mark(
      h(
        "",
        some.map((line) => drawLine(line, layout, lines)),
      ),
    );
  return h(`.plain.${layout.toLowerCase()}`, windowed(all, { ...view, lines }, draw));
}

function drawLine(line, layout, lines) {
  const [, hashes, title] = (layout === "document" && line.text.match(/^(#{1,6}) (.+)/)) || [];
  const tag = hashes ? `h${Math.min(hashes.length + 1, 6)}` : "div";
  const node = h(
    isWithin(line, lines) ? `${tag}.found` : tag,
    { dir: "auto" },
    title ?? line.text.replace("\f", ""),
  );
  const isPaged = ["Page", "Slide", "Cell"].includes(layout);
  return [isPaged && line.part && h("h2.label", `${layout} ${line.part}`), node];
}

function drawNumbered(some, texts, name, view) {
  const draw = (line) =>
    h(
      isWithin(line, view.lines) ? "span.line.found" : "span.line",
      { "data-line": line.first },
      line.text,
      "\n",
    );
  const node = view.mark(h("", some.map(draw)));
  const start = some[0].first - 1;
  if (name) colour(node, name, texts.slice(Math.max(0, start - CONTEXT_LINES), start));
  return node;
}

function drawMarkdown({ text, title, kind }, texts, view) {
  const blocks = parse(text);
  const top = blocks.findIndex((block) => block.type !== "matter");
  if (blocks[top]?.type === "heading" && blocks[top].text === title) blocks.splice(top, 1);
  let turn = null;
  for (const block of kind === "session" ? blocks : []) {
    if (block.level === 2 && SPEAKER.test(block.text)) turn = block;
    block.turn = turn;
  }
  return windowed(blocks, view, (some) => {
    const node = view.mark(
      h(".prose", kind === "session" ? drawTurns(some, texts, view) : render(some, view)),
    );
    for (const code of node.querySelectorAll("code[data-language]")) colour(code, code.dataset.language);
    return node;
  });
}

/** A conversation has a heading for each speaker. An assistant writes Markdown, but a person just types. */
function drawTurns(blocks, texts, view) {
  const turns = new Map();
  for (const block of blocks.filter((one) => one !== one.turn)) {
    if (!turns.has(block.turn)) turns.set(block.turn, []);
    turns.get(block.turn).push(block);
  }
  return [...turns].map(([turn, some]) => {
    const [, speaker, time, branch] = turn?.text.match(SPEAKER) ?? [];
    const label =
      speaker && h("h2.label", dotted(SPEAKERS[speaker], time && `${date(time)}, ${clock(time)}`, branch));
    if (speaker !== "User") return h("section.turn", label, render(some, view));
    const typed = texts.slice(some[0].first - 1, some.at(-1).last).map((text, index) => {
      const number = some[0].first + index;
      return drawLine(
        { text: text.replace(/^\\(?=#|[-=]+\s*$)/, ""), first: number, last: number },
        "plain",
        view.lines,
      );
    });
    return h("section.turn.user", label, h(".plain", typed));
  });
}

function windowed(items, { lines, shown }, draw) {
  const around = lines ? items.findIndex((item) => item.last >= lines[0]) : 0;
  if (!(shown.start < items.length)) {
    shown.start = Math.max(0, Math.min(around - WINDOW / 3, items.length - WINDOW));
    shown.end = shown.start + WINDOW;
  }
  const further = (isEarlier) => {
    if (isEarlier ? shown.start === 0 : shown.end >= items.length) return null;
    const extend = () => {
      const { start, end } = shown;
      if (isEarlier) shown.start = Math.max(0, start - WINDOW);
      else shown.end += WINDOW;
      const part = draw(isEarlier ? items.slice(shown.start, start) : items.slice(end, shown.end));
      const next = further(isEarlier);
      part.tabIndex = -1;
      control.replaceWith(...(isEarlier ? [next, part] : [part, next]).filter(Boolean));
      part.focus({ preventScroll: true });
      if (isEarlier) part.scrollIntoView({ block: "end" });
    };
    const control = button(isEarlier ? "Show earlier" : "Show more", extend, ".more");
    return control;
  };
  const parts = [];
  for (let from = shown.start; from < Math.min(shown.end, items.length); from += WINDOW)
    parts.push(draw(items.slice(from, Math.min(from + WINDOW, shown.end))));
  return [further(true), parts, further(false)];
}
