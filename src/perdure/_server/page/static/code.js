// Code in the reader: its colours, a name's definitions and uses, and the commits behind its lines.

import { get, send } from "./api.js";
import { h, readerHref } from "./dom.js";
import { counted, day, dotted, place } from "./format.js";
import { button, dialog, finder, loader, notice, pager, toast } from "./parts.js";
import { wrap } from "./ranges.js";

const COLOURED_CHARACTERS = 200_000;
// The end of a long line in a commit's message, unless a list or a new paragraph follows.
const WRAPPED = /(?<=.{55})\n(?=\p{L})/gu;

/** Colour the code in `node` once it is in sight. It follows the lines `before`, in a file or language `name`. */
export function colour(node, name, before = []) {
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((one) => one.isIntersecting)) return;
    observer.disconnect();
    paint(node, name, before);
  });
  observer.observe(node);
}

async function paint(node, name, before) {
  const lead = before
    .map((line) => `${line}\n`)
    .join("")
    .slice(-COLOURED_CHARACTERS / 2);
  const whole = lead + node.textContent;
  const text = whole.slice(0, COLOURED_CHARACTERS).toWellFormed();
  try {
    const { ranges, is_whole } = await send("POST", "/page/colours", { text, name });
    wrap(
      node,
      ranges.map(([start, end, kind]) => [start - lead.length, end - lead.length, `span.${kind}`]),
    );
    if (!is_whole || text.length < whole.length) toast("Some of this code is too long to colour.");
  } catch (error) {
    toast(`The code is not coloured. ${error.message}`);
  }
}

/** The buttons above the code in `body`. Clicking a name or a line's number there does the same. */
export function codeTools(record, body, { lines, name, hasHistory }) {
  body.classList.toggle("tracked", hasHistory);
  body.addEventListener("click", ({ target, clientX }) => {
    const line = target.closest(".line");
    if (!line || !getSelection().isCollapsed) return;
    const number = Number(line.dataset.line);
    const clicked = target.closest(".identifier, .defined");
    const margin = line.getBoundingClientRect().left + parseFloat(getComputedStyle(line).paddingLeft);
    if (clicked) showSymbol(record, readName(line, clicked), number);
    else if (hasHistory && clientX < margin) showWhy(record, [number]);
  });
  return h(
    ".row.code-tools",
    button("Definitions and callers", () => showSymbol(record, name), "", { "data-key": "d" }),
    hasHistory && whyButton(record, lines),
    h("span.meta", hasHistory ? "Or click a name, or a line’s number." : "Or click a name."),
  );
}

/** A mark may have cut the name into pieces. */
function readName(line, piece) {
  const before = new Range();
  before.setStart(line, 0);
  before.setEndAfter(piece);
  const names = [...line.textContent.matchAll(/[\p{L}\p{N}_$]+[?!]?/gu)];
  const [name = ""] = names.findLast((one) => one.index < before.toString().length) ?? [];
  return /[?!]$/.test(piece.textContent) ? name : name.replace(/[?!]$/, "");
}

function showSymbol({ source, id }, name = "", line = 0) {
  const box = h(".findings");
  const pages = pager(box, () => load(), { size: 30 });
  const load = loader(box, async () => {
    if (!name.trim()) return h("p.quiet", "Type the name of a function, a class or a method.");
    const asked = { name, source: source ?? id, line, limit: pages.limit };
    const { definitions, uses, total, others, notices } = await get("/page/symbol", asked);
    const everywhere = () =>
      button(`Show ${counted(others, "other")} of this name`, () => ask(name), ".bare");
    return [
      notices.map((text) => notice(text)),
      definitions.length > 0 && listPlaces("Defined", definitions.map(drawDefinition)),
      others > 0 && everywhere(),
      uses.length > 0 && listPlaces("Used", uses.map(drawUse)),
      total > 0 && !definitions.length && h("p.quiet", "It is not defined in the indexed code."),
      total > 0 && !uses.length && h("p.quiet", "No indexed code uses it."),
      pages.end(definitions.length + uses.length, total),
    ];
  });
  function ask(typed) {
    [name, line] = [typed, 0];
    pages.reset();
    return load();
  }
  dialog("Definitions and callers", [finder("A name", name, ask), box], "Close");
  load();
}

function listPlaces(label, items) {
  return h("section", h("h3.label", label), h("ul.places", items));
}

function drawDefinition({ name, kind, source, lines, within, signature }) {
  const about = dotted(`${place(source)}:${lines[0]}`, within ? `${kind} of ${within}` : kind);
  return drawPlace({ id: source, lines }, name, signature, about);
}

function drawUse({ source, line, within, guess, text }) {
  const about = dotted(`${place(source)}:${line}`, within && `in ${within}`, guess && "may mean another");
  return drawPlace({ id: source, line }, null, text, about);
}

function drawPlace(target, name, code, about) {
  const link = { href: readerHref(target, { q: name }), "data-stop": true };
  return h("li", h("a", link, h("code", code), h("span.meta", about)));
}

export function whyButton(record, lines) {
  return button("Why", () => showWhy(record, lines), "", {
    "data-key": "w",
    title: "The commits and conversations behind this",
  });
}

function showWhy({ kind, id, source }, lines = []) {
  let span = [...new Set(lines)].join("-");
  const box = h(".findings");
  const load = loader(box, async () => {
    if (!/^(\d+(-\d+)?)?$/.test(span))
      return h("p.quiet", "Type a line, such as 40, or lines, such as 40-90.");
    const asked =
      kind === "commit" ? { target: id, project: source } : { target: span ? `${source}:${span}` : source };
    const { commits, notices } = await get("/api/why", asked);
    return [commits.map(drawChange), notices.map((text) => notice(text))];
  });
  const ask = (typed) => {
    span = typed.replace(/\s/g, "").replace("–", "-");
    load();
  };
  const field = kind !== "commit" && finder("Lines", span, ask, { placeholder: "The whole file" });
  dialog(kind === "commit" ? "Why this commit was made" : "Why these lines are here", [field, box], "Close");
  load();
}

function drawChange({ id, subject, author, date, message, quotes }) {
  const reasons = message.slice(subject.length).trim().replace(WRAPPED, " ");
  return h(
    "section.card.change",
    h("h3", subject),
    h("p.meta", dotted(author, day(date), id.slice(0, 10))),
    reasons && h("p.said", reasons),
    quotes.length ? quotes.map(drawQuote) : h("p.meta", "No conversation is known to have made it."),
  );
}

function drawQuote({ record, title, lines, request, conclusion, evidence }) {
  return h(
    "blockquote",
    h("a", { href: readerHref({ id: record, lines }), "data-stop": true }, title ?? "The conversation"),
    h("p.said", h("strong", "Asked: "), request),
    conclusion && h("p.said", h("strong", "Concluded: "), conclusion),
    h("p.meta", evidence),
  );
}
