// Emphasis, code and links within a line. HTML is not Markdown here: it stays text.

import { h } from "../dom.js";

// Every span has a longest length, which keeps the time linear whatever is left unclosed.
const SPANS = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,600}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[\[(?<wiki>[^[\]\n]{1,300})\]\]/,
    /(?<image>!?)\[(?<label>[^[\]]{0,600})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /\[(?<citation>\d{1,3})\]/,
    /<(?<bracketed>(?:https?:|mailto:)[^\s<>]{1,2000})>/,
    /\b(?<bare>https?:\/\/[^\s<>"“”]{0,2000}[^\s<>"“”.,:;!?'’)\]*_])/,
    /(?<strong>\*\*\*?|(?<!\w)__|~~|==)(?=[^\s*_~=])(?<stressed>.{1,600}?)(?<=\S)\k<strong>(?!\*)/,
    /(?<![\w*])(?<light>[*_])(?=[^\s*_])(?<slanted>.{1,600}?)(?<=[^\s*_])\k<light>(?![\w*])/,
    /(?<newline>\n)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gs",
);
const STRESS = { "**": "strong", "***": "strong.both", __: "strong", "~~": "del", "==": "span.highlight" };
// A longer paragraph is data, not prose.
const MOST_CHARACTERS = 50_000;

/** A long line was broken by an editor's margin, and a short one on purpose. */
export function isWrapped(line) {
  return line.length >= 60 && !line.endsWith("  ");
}

/** `cite` turns a number in brackets into a node, where that number stands for a source. */
export function inline(text, cite, inLink = false) {
  if (text.length > MOST_CHARACTERS) return [text];
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(SPANS)) {
    nodes.push(text.slice(at, match.index), span(match, cite, inLink));
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}

function span({ 0: written, groups: found, index, input }, cite, inLink) {
  if (found.escaped) return found.escaped;
  if (found.code) return h("code", found.code);
  if (found.wiki) return h("span.wiki", found.wiki.split("|").at(-1));
  if (found.citation) return (!inLink && cite?.(Number(found.citation))) || written;
  if (found.stressed) return h(STRESS[found.strong], inline(found.stressed, cite, inLink));
  if (found.slanted) return h("em", inline(found.slanted, cite, inLink));
  if (found.newline) {
    const line = input.slice(input.lastIndexOf("\n", index - 1) + 1, index);
    return isWrapped(line) ? " " : h("br");
  }
  if (inLink) return written;
  if (!found.target) return link(found.bracketed ?? found.bare, found.bracketed ?? found.bare);
  const label = found.label ? inline(found.label, cite, true) : found.target;
  return link(found.target, found.image ? ["Image: ", label] : label); // No image is ever fetched.
}

/** Only links to the web and to mail are live. Any other shows where it would have led. */
export function link(target, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return h("span.inert", { title: target }, label);
  return h("a", { href: target, target: "_blank", rel: "noopener noreferrer" }, label);
}
