// Ranges of text that is already drawn: the query's words, the colours of code, the place of a hit.

import { h } from "./dom.js";

/** Wrap parts of `root.textContent`. Each range is a start, an end and a selector, and they are in order. */
export function wrap(root, ranges) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  let [start, next] = [0, 0];
  for (const text of texts) {
    const cut = (from, to) => text.data.slice(from - start, to - start);
    const end = start + text.length;
    const pieces = new DocumentFragment();
    let done = start;
    for (; ranges[next]?.[0] < end; next += 1) {
      const [from, to] = [Math.max(ranges[next][0], start), Math.min(ranges[next][1], end)];
      if (from < to) pieces.append(cut(done, from), h(ranges[next][2], cut(from, (done = to))));
      if (ranges[next][1] > end) break;
    }
    if (done > start) text.replaceWith(pieces, cut(done, end));
    start = end;
  }
  return root;
}

function escape(text) {
  return text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
}

/** Wrap each of the words in a mark. Scripts that are written without spaces have no word boundaries. */
export function mark(root, words, wholeWords) {
  if (!words.length) return root;
  const spelled = (word) => {
    const isSpaced = wholeWords && (word.length > 1 || word < "\u0e00");
    return isSpaced ? `(?<![\\p{L}\\p{N}_])${escape(word)}(?![\\p{L}\\p{N}_])` : escape(word);
  };
  const pattern = new RegExp(words.map(spelled).join("|"), "gu");
  // Each text is searched by itself, because nothing separates the texts of two cells or paragraphs.
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const ranges = [];
  for (let start = 0; walker.nextNode(); start += walker.currentNode.length)
    for (const { index, 0: word } of walker.currentNode.data.matchAll(pattern))
      ranges.push([start + index, start + index + word.length, "mark"]);
  return wrap(root, ranges);
}

/** Scroll to the hit: to the words `at`, which its excerpt showed, else to its first match or first line. */
export function reveal(root, at) {
  const found = [...root.querySelectorAll(".found")];
  const pattern = at?.trim() && new RegExp(at.trim().split(/\s+/).map(escape).join("\\s*"), "u");
  for (const node of pattern ? [...found, root] : []) {
    const match = pattern.exec(node.textContent);
    if (!match) continue;
    wrap(node, [[match.index, match.index + match[0].length, "span.spot"]]);
    break;
  }
  const target = root.querySelector(".spot") ?? root.querySelector(".found mark") ?? found[0];
  if (!target) return;
  target.closest("details")?.setAttribute("open", "");
  const { top, height } = target.getBoundingClientRect();
  const place = height > innerHeight / 2 ? "start" : "center";
  target.scrollIntoView({ block: top < 0 || top > innerHeight * 0.7 ? place : "nearest", inline: "center" });
}
