// Markdown's blocks as a tree of plain objects. Each knows its first and last line, so a hit can be found.

const FENCE = /^ {0,3}(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6})(?:[ \t]+(.*))?$/s;
const RULE = /^ {0,3}(?:-[ -]*-[ ]*-|\*[ *]*\*[ ]*\*|___+) *$/;
const UNDERLINE = /^ {0,3}(=+|-+) *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})([-*+]|\d{1,9}[.)])(?: {1,4}(?! )| |$)/;
const INDENTED = /^ {4}/;
const DIVIDER = /^[ |:]*-[ |:-]*$/;
// Deeper than this, quotes and lists stay as they were written.
const DEPTH = 12;
// No longer line is a rule or a table's divider, and the patterns for those are slow on long ones.
const RULE_CHARACTERS = 400;

export function parse(text) {
  const spaced = (tabs) => "    ".repeat(tabs.length);
  const lines = text.split("\n").map((line) => line.replace(/\r$/, "").replace(/^\t+/, spaced));
  const isMatter = /^(---|\+\+\+)$/.test(lines[0]) && /^[\w-]+ ?[:=]/.test(lines[1] ?? "");
  const end = isMatter ? lines.indexOf(lines[0], 1) + 1 : 0;
  const matter = end
    ? [{ type: "matter", text: lines.slice(1, end - 1).join("\n"), first: 1, last: end }]
    : [];
  return matter.concat(blocks(lines.slice(end), end + 1, 0));
}

function blocks(lines, firstLine, depth) {
  const found = [];
  for (let at = 0; at < lines.length;) {
    if (!lines[at].trim()) {
      at += 1;
      continue;
    }
    const inner = (part, start) => blocks(part, firstLine + start, depth + 1);
    for (const read of depth < DEPTH ? READERS : [paragraph]) {
      const { end, ...block } = read(lines, at, inner) ?? {};
      if (!end) continue;
      found.push({ ...block, first: firstLine + at, last: firstLine + end - 1 });
      at = end;
      break;
    }
  }
  return found;
}

// A reader returns the block that starts at a line, with `end` just past it, or nothing.
const READERS = [indented, fenced, heading, rule, quote, item, table, paragraph];

function until(lines, start, stops) {
  let end = start;
  while (end < lines.length && !stops(lines[end], end)) end += 1;
  return end;
}

function indented(lines, at) {
  if (!INDENTED.test(lines[at])) return;
  const end = until(lines, at, (line) => line.trim() && !INDENTED.test(line));
  const text = lines.slice(at, end).map((line) => line.slice(4));
  return { type: "code", text: text.join("\n").trimEnd(), end };
}

function fenced(lines, at) {
  const [, fence] = lines[at].match(FENCE) ?? [];
  if (!fence) return;
  const close = until(lines, at + 1, (line) => line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim()));
  return { type: "code", text: lines.slice(at + 1, close).join("\n"), end: close + 1 };
}

function heading(lines, at) {
  const [, marks, text = ""] = lines[at].match(HEADING) ?? [];
  return (
    marks && { type: "heading", level: marks.length, text: text.trim().replace(/ #+$/, ""), end: at + 1 }
  );
}

function rule(lines, at) {
  if (lines[at].length < RULE_CHARACTERS && RULE.test(lines[at])) return { type: "rule", end: at + 1 };
}

function quote(lines, at, inner) {
  if (!QUOTE.test(lines[at])) return;
  const end = until(lines, at, (line) => !QUOTE.test(line));
  const body = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return { type: "quote", children: inner(body, at), end };
}

/** Items stand by themselves here, so that a long list can be shown in part. */
function item(lines, at, inner) {
  const [lead, indent, marker] = lines[at].match(ITEM) ?? [];
  if (!marker) return;
  const margin = (line) => line.search(/\S/);
  let end = until(lines, at + 1, (line, index) => {
    if (!line.trim() || margin(line) >= indent.length + 2) return false;
    return !lines[index - 1].trim() || interrupts(lines, index) || ITEM.test(line);
  });
  while (!lines[end - 1].trim()) end -= 1;
  const [box = "", state] = lines[at].slice(lead.length).match(/^\[([ xX/])\] +/) ?? [];
  const rest = lines.slice(at + 1, end).map((line) => line.slice(Math.min(margin(line), lead.length)));
  const children = inner([lines[at].slice(lead.length + box.length), ...rest], at);
  const number = /\d/.test(marker) ? parseInt(marker, 10) : null;
  return { type: "item", number, done: state && state.toLowerCase() === "x", children, end };
}

function startsTable(lines, at) {
  const next = lines[at + 1] ?? "";
  return lines[at].includes("|") && next.includes("|") && next.length < RULE_CHARACTERS && DIVIDER.test(next);
}

function table(lines, at) {
  if (!startsTable(lines, at)) return;
  const end = until(lines, at + 2, (line) => !line.includes("|"));
  const cells = (line) =>
    line
      .trim()
      .replace(/^\||(?<!\\)\|$/g, "")
      .split(/(?<!\\)\|/);
  const [head, divider, ...rows] = lines.slice(at, end).map((line) => cells(line).map((cell) => cell.trim()));
  const aligned = divider.map((cell) =>
    !cell.endsWith(":") ? "left" : cell[0] === ":" ? "center" : "right",
  );
  return { type: "table", head, aligned, rows, end };
}

function interrupts(lines, at) {
  const line = lines[at];
  const startsList = /^ {0,3}(?:[-*+]|1[.)]) +\S/.test(line);
  return startsList || FENCE.test(line) || HEADING.test(line) || QUOTE.test(line) || rule(lines, at);
}

function paragraph(lines, at) {
  const end = until(
    lines,
    at + 1,
    (line, index) =>
      !line.trim() || UNDERLINE.test(line) || interrupts(lines, index) || startsTable(lines, index),
  );
  const text = lines.slice(at, end).join("\n");
  const [, underline] = lines[end]?.match(UNDERLINE) ?? [];
  if (underline) return { type: "heading", level: underline[0] === "=" ? 1 : 2, text, end: end + 1 };
  return { type: "paragraph", text, end };
}
