// Markdown's blocks as nodes.

import { h } from "../dom.js";
import { parse } from "./blocks.js";
import { inline } from "./inline.js";

export function markdown(text, cite) {
  return h(".prose", render(parse(text), { cite }));
}

/** The innermost blocks that touch `lines`, a first and a last, get the class `found`. */
export function render(blocks, options) {
  const nodes = [];
  for (const block of blocks) {
    const node = NODES[block.type](block, options);
    const [first, last] = options.lines ?? [];
    if (!block.children && block.first <= last && block.last >= first) node.classList.add("found");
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

const NODES = {
  paragraph: ({ text }, { cite }) => h("p", { dir: "auto" }, inline(text, cite)),
  // The page has its own h1.
  heading: ({ level, text }, { cite }) =>
    h(`h${Math.min(level + 1, 6)}`, { dir: "auto" }, inline(text, cite)),
  code: ({ text }) => h("pre", { tabindex: "0" }, h("code", text)),
  matter: ({ text }) => h("details.matter", h("summary", "Properties"), h("pre", text)),
  rule: () => h("hr"),
  quote: ({ children }, options) => h("blockquote", render(children, options)),
  item({ done, children }, options) {
    if (done === undefined) return h("li", render(children, options));
    const box = h("span.box", { role: "img", "aria-label": done ? "Done" : "To do" });
    return h(done ? "li.task.done" : "li.task", box, render(children, options));
  },
  table({ head, aligned, rows }, { cite }) {
    const cell = (tag) => (text, column) => h(`${tag}.${aligned[column] ?? "left"}`, inline(text, cite));
    const body = rows.map((row) => h("tr", row.map(cell("td"))));
    return h(".table", h("table", h("thead", h("tr", head.map(cell("th")))), h("tbody", body)));
  },
};
