// Markdown as DOM nodes. markdown-it only supplies tokens: its HTML output is never used.

import { h } from "./dom.js";
import MarkdownIt from "./vendor/markdown-it.js";

// Quotes, lists and emphasis that are nested more deeply are not rendered as such.
const MAX_DEPTH = 24;
// A longer paragraph is probably data, and is shown as plain text.
const MAX_CHARACTERS = 50_000;

const parser = new MarkdownIt({ linkify: true, maxNesting: MAX_DEPTH + 8 }).disable("reference");
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
parser.validateLink = () => true; // `link` decides which targets can be clicked.
// At its own nesting limit markdown-it drops the remaining text, so switch to paragraphs before that.
const paragraphRule = parser.block.ruler.getRules("").at(-1);
parser.block.ruler.before(
  "table",
  "too_deep",
  (state, ...range) => state.level >= MAX_DEPTH && paragraphRule(state, ...range),
);

export function markdown(text, cite) {
  return h(".prose", render(parse(text), { cite }));
}

// Code, a web address, or a citation.
const LITERAL_PIECES = /(`[^`\n]+`|https?:\/\/[^\s<>"“”]*[^\s<>"“”.,;:!?')\]]|\[\d{1,3}\])/;

/** Text that nobody wrote as Markdown, or a quote. Every character stays, and web addresses can be clicked. */
export function literal(text, cite) {
  const draw = (piece, index) => {
    if (index % 2 === 0 || piece.startsWith("`")) return piece;
    return piece.startsWith("[") ? cite?.(Number(piece.slice(1, -1))) || piece : link(piece, piece);
  };
  const paragraph = (one) => h("p", { dir: "auto" }, one.split(LITERAL_PIECES).map(draw));
  return h(".prose.verbatim", text.split("\n\n").map(paragraph));
}

/** A tree of blocks. Each has its first and last line number, so that a hit can be located. */
export function parse(text) {
  const lines = text.split(/\r?\n/);
  const hasMatter = /^(---|\+\+\+)$/.test(lines[0]) && /^[\w-]+ ?[:=]/.test(lines[1] ?? "");
  const end = hasMatter ? lines.indexOf(lines[0], 1) + 1 : 0;
  const matter = end
    ? [{ type: "matter", text: lines.slice(1, end - 1).join("\n"), first: 1, last: end }]
    : [];
  const tokens = [];
  parser.block.parse(lines.fill("", 0, end).join("\n"), parser, {}, tokens);
  return matter.concat(buildTree(tokens).flatMap(toBlocks));
}

/** Nest a flat list of opening and closing tokens. */
function buildTree(tokens) {
  const parents = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting < 0) {
      parents.pop();
      continue;
    }
    const node = { token, children: [] };
    parents.at(-1).children.push(node);
    if (token.nesting > 0) parents.push(parents.length > MAX_DEPTH + 8 ? parents.at(-1) : node);
  }
  return parents[0].children;
}

function toBlocks({ token, children }) {
  const lines = { first: token.map[0] + 1, last: token.map[1] };
  const text = children[0]?.token.content;
  switch (token.type) {
    case "paragraph_open":
      return { type: "paragraph", text, ...lines };
    case "heading_open":
      return { type: "heading", level: Number(token.tag[1]), text, ...lines };
    case "hr":
      return { type: "rule", ...lines };
    case "blockquote_open":
      return { type: "quote", children: children.flatMap(toBlocks), ...lines };
    case "bullet_list_open":
    case "ordered_list_open":
      return children.map(toBlocks); // Each item is a block, so that a long list can be shown in part.
    case "list_item_open":
      return { type: "item", ...readItem(token, children.flatMap(toBlocks)), ...lines };
    case "table_open":
      return { type: "table", ...readTable(children), ...lines };
    default:
      return { type: "code", ...readCode(token), ...lines };
  }
}

function readCode({ type, content, info }) {
  return {
    text: content.replace(/\n$/, ""),
    isFenced: type === "fence",
    language: info.match(/[\w+#-]+/)?.[0],
  };
}

function readItem(token, children) {
  const [box, state] = (children[0]?.type === "paragraph" && children[0].text.match(/^\[([ xX/])\] +/)) || [];
  if (box) children[0].text = children[0].text.slice(box.length);
  return { number: token.info ? Number(token.info) : null, done: state && /x/i.test(state), children };
}

function readTable(sections) {
  const cells = sections.flatMap((section) => section.children).map((row) => row.children);
  const [head, ...rows] = cells.map((row) => row.map((cell) => cell.children[0].token.content));
  const aligned = cells[0].map((cell) => cell.token.attrGet("style")?.split(":")[1]);
  return { head, aligned, rows };
}

/** Whether a block touches `lines`, a first and a last. */
export function isWithin({ first, last }, lines) {
  return Boolean(lines) && first <= lines[1] && last >= lines[0];
}

/** The innermost blocks, the rows and the lines of code that touch `options.lines` get the class `found`. */
export function render(blocks, options) {
  const nodes = [];
  for (const block of blocks) {
    const node = NODES[block.type](block, options);
    const hasParts = block.children || node.querySelector(".found");
    if (!hasParts && isWithin(block, options.lines)) node.classList.add("found");
    if (block.type !== "item") {
      nodes.push(node);
      continue;
    }
    const tag = block.number === null ? "ul" : "ol";
    if (nodes.at(-1)?.localName !== tag) nodes.push(h(tag, { start: block.number }));
    nodes.at(-1).append(node);
  }
  return nodes;
}

function atLine(tag, number, lines) {
  return isWithin({ first: number, last: number }, lines) ? `${tag}.found` : tag;
}

const NODES = {
  paragraph: ({ text }, { cite }) => h("p", { dir: "auto" }, inline(text, cite)),
  // The page has its own h1.
  heading: ({ level, text }, { cite }) =>
    h(`h${Math.min(level + 1, 6)}`, { dir: "auto" }, inline(text, cite)),
  code({ text, first, isFenced, language }, { lines }) {
    const line = (one, index) => h(atLine("span", first + isFenced + index, lines), one);
    return h(
      "pre",
      { tabindex: "0" },
      h("code", { "data-language": language }, text.split(/(?<=\n)/).map(line)),
    );
  },
  matter: ({ text }) => h("details.matter", h("summary", "Properties"), h("pre", text)),
  rule: () => h("hr"),
  quote: ({ children }, options) => h("blockquote", render(children, options)),
  item({ done, children }, options) {
    if (done === undefined) return h("li", render(children, options));
    const box = h("span.box", { role: "img", "aria-label": done ? "Done" : "To do" });
    return h(done ? "li.task.done" : "li.task", box, render(children, options));
  },
  table({ head, aligned, rows, first }, { cite, lines }) {
    const cell = (tag) => (text, column) => h(`${tag}.${aligned[column] ?? "left"}`, inline(text, cite));
    const body = rows.map((row, index) => h(atLine("tr", first + 2 + index, lines), row.map(cell("td"))));
    return h(".table", h("table", h("thead", h("tr", head.map(cell("th")))), h("tbody", body)));
  },
};

/** A long line was probably wrapped by an editor. A short one ends in an intended break. */
export function isWrapped(line) {
  return line.length >= 60 && !line.endsWith("  ");
}

/** Emphasis, code and links. `cite` turns a number in brackets into a node, if it refers to a source. */
function inline(text, cite) {
  if (text.length > MAX_CHARACTERS) return [text];
  const lines = text.split("\n").values();

  function renderSpan({ token, children }, inLink) {
    const renderChildren = (isLink = inLink) => children.map((child) => renderSpan(child, isLink));
    switch (token.type) {
      case "text":
        return renderExtensions(token.content, inLink ? null : cite);
      case "code_inline":
        return h("code", token.content);
      case "softbreak":
      case "hardbreak":
        return isWrapped(lines.next().value ?? "") && token.type === "softbreak" ? " " : h("br");
      case "link_open":
        return link(token.attrGet("href"), children.length ? renderChildren(true) : token.attrGet("href"));
      case "image": {
        // Images are never fetched.
        const label = ["Image: ", token.content || token.attrGet("src")];
        return inLink ? label : link(token.attrGet("src"), label);
      }
      default:
        return h(token.tag === "s" ? "del" : token.tag, renderChildren());
    }
  }

  return buildTree(parser.parseInline(text, {})[0].children).map((node) => renderSpan(node, false));
}

// Syntax that CommonMark lacks: [[wiki links]], citations such as [1], and ==highlights==.
const EXTENSIONS = /(!?\[\[[^[\]]{1,300}\]\]|\[\d{1,3}\]|==(?=[^\s=]).{1,600}?(?<=\S)==)/;

function renderExtensions(text, cite) {
  return text.split(EXTENSIONS).map((piece, index) => {
    if (index % 2 === 0) return piece;
    if (piece.startsWith("==")) return h("span.highlight", piece.slice(2, -2));
    if (piece.endsWith("]]"))
      return h(
        "span.wiki",
        piece
          .slice(piece.indexOf("[") + 2, -2)
          .split("|")
          .at(-1),
      );
    return cite?.(Number(piece.slice(1, -1))) || piece;
  });
}

/** Only web and mail links can be clicked. Any other link shows its target in a tooltip. */
export function link(target, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return h("span.inert", { title: target }, label);
  return h("a", { href: target, target: "_blank", rel: "noopener noreferrer" }, label);
}
