import { get } from "../api.js";
import { fill, h, keepInAddress, readerHref } from "../dom.js";
import { KINDS, counted, day, dotted, place, titleOf } from "../format.js";
import { icon } from "../icons.js";
import { isWrapped } from "../markdown.js";
import { button, chips, command, empty, finder, loader, notice, select } from "../parts.js";

const PAGE = 20;
const MOST = 200;
const ALL_KINDS = {
  "": "All",
  ...Object.fromEntries(Object.entries(KINDS).map(([kind, [, many]]) => [kind, many])),
};
const TIMES = {
  "": "Any time",
  "1d": "Past day",
  "7d": "Past week",
  "30d": "Past month",
  "365d": "Past year",
};
const MODES = {
  "": "Words and meaning",
  keyword: "Words only",
  semantic: "Meaning only",
  regex: "Regular expression",
};

export function search(parameters, signal) {
  const { q = "", kind = "", since = "", mode = "", tag = "", collection = "" } = parameters;
  const state = { q, kind, since, mode, tag, collection };
  let limit = Number(parameters.limit) || PAGE;
  const [results, narrowing, summary] = [h(""), h(".row"), h("p.summary", { role: "status" })];

  const load = loader(results, async () => {
    const asked = { ...state };
    if (!signal.aborted) keepInAddress("search", { ...asked, limit: limit > PAGE && limit });
    fill(narrowing, ["tag", "collection"].map(removable));
    const found = await get("/page/search", { ...asked, limit }, signal).catch((error) => {
      fill(summary);
      throw error;
    });
    results.dataset.query = asked.q;
    fill(summary, found.hits.length > 0 && describe(asked, found, limit));
    if (!found.hits.length) return [found.notices.map((text) => notice(text)), nothing(asked, found)];
    const hasMore = found.hits.length === limit && limit < MOST;
    return [
      found.notices.map((text) => notice(text)),
      h(
        "ol.hits",
        found.hits.map((one) => hit(one, { q: found.query, mode: asked.mode })),
      ),
      hasMore && button("Show more", more, ".more"),
    ];
  });

  async function more() {
    limit += PAGE;
    await load();
    results.querySelectorAll("[data-stop]")[limit - PAGE]?.focus();
  }

  const set = (name) => (value) => {
    state[name] = value;
    limit = PAGE;
    return load();
  };
  const removable = (name) =>
    state[name] &&
    button([name === "tag" ? `#${state.tag}` : state[name], icon("close")], () => set(name)(""), ".chip", {
      "aria-label": `Remove the ${name} ${state[name]} from the filters`,
    });

  const node = h(
    ".view.search",
    h("h1.unseen", "Search"),
    h("search", finder("Search everything you keep", q, set("q"), { id: "query", "data-first": true })),
    h(".filters", chips("Kind", ALL_KINDS, kind, set("kind")), narrowing),
    h(
      ".under",
      summary,
      h(".row", select("Time", TIMES, since, set("since")), select("Match by", MODES, mode, set("mode"))),
    ),
    results,
  );
  return { node, load };
}

function describe(asked, { hits, query, pending }, limit) {
  if (!asked.q.trim()) return "Most recent";
  return dotted(
    hits.length === limit ? `The best ${limit}` : counted(hits.length, "result"),
    query !== asked.q && `for “${query}”`,
    !asked.mode && !hits.some((one) => one.has_words) && "none has these words",
    pending > 0 && `${counted(pending, "passage")} not yet found by meaning`,
  );
}

function nothing({ q }, { is_empty }) {
  if (is_empty) {
    const text =
      "Point perdure at a folder of notes or code, a calendar or an address book. It stays on this machine.";
    return empty("note", "Nothing here yet", text, command("perdure index ~/notes"));
  }
  const text = q.trim() ? "Try other words, or fewer filters." : "Nothing passes these filters.";
  return empty("search", "Nothing found", text);
}

/** The server splits a text at its matches, so every second piece is a match. */
function marked(pieces) {
  return pieces.map((piece, index) => (index % 2 ? h("mark", piece) : piece));
}

/** Wrapped prose is joined with spaces. Short lines, as in a list or a card, need a separator. */
function joint(before) {
  return isWrapped(before) || /[.,:;!?…]$/.test(before) ? " " : h("span.quiet", " · ");
}

function hit(one, asked) {
  const isCode = one.kind === "code";
  const lines = one.excerpt.map(({ number, pieces }, index) =>
    isCode
      ? h("span.line", { "data-line": number }, marked(pieces))
      : [index > 0 && joint(one.excerpt[index - 1].pieces.join("")), marked(pieces)],
  );
  const hasTitle = one.title.some(Boolean);
  const about = dotted(
    KINDS[one.kind][0],
    one.kind !== "session" && place(one.source),
    one.collection !== "default" && one.collection,
    day(one.date),
    asked.q.trim() && !one.has_words && "by meaning",
  );
  const title = hasTitle ? marked(one.title) : titleOf({ ...one, title: null });
  const body = h(
    "",
    (hasTitle || one.kind !== "memory") &&
      h("h2", title, one.heading && h("span.quiet", ` › ${one.heading}`)),
    h(isCode ? ".excerpt.lines" : ".excerpt", { dir: "auto" }, lines),
    h(".meta", about),
  );
  const link = { href: readerHref(one, asked), "data-stop": true };
  return h("li", h("a.hit", link, h(`.kind.${one.kind}`, icon(one.kind)), body));
}
