import { get } from "../api.js";
import { fill, h, readerHref } from "../dom.js";
import { KINDS, counted, day, dotted, place, titleOf } from "../format.js";
import { icon } from "../icons.js";
import { isWrapped } from "../markdown.js";
import { button, chips, command, empty, finder, follow, loader, notice, pager, select } from "../parts.js";
import { sharingBadge, sharingButton } from "./sharing.js";

const PAGE = 20;
const MOST = 500;
// The reader finds a hit's place by this many characters of its excerpt.
const PLACE_CHARACTERS = 40;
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

export function search(parameters, signal, keepInAddress) {
  const { q = "", kind = "", since = "", mode = "", tag = "", project = "", collection = "" } = parameters;
  const state = { q, kind, since, mode, tag, project, collection };
  const [results, narrowing, choices] = [h(""), h(".row"), h("span.row")];
  const summary = h("p.summary", { role: "status" });
  const pages = pager(results, () => load(), {
    size: PAGE,
    most: MOST,
    limit: Number(parameters.limit) || PAGE,
  });

  const load = loader(results, async () => {
    const [asked, { limit }] = [{ ...state }, pages];
    keepInAddress({ ...asked, limit: limit > PAGE && limit });
    fill(narrowing, asked.collection && removable(asked.collection));
    const found = await get("/page/search", { ...asked, limit }, signal).catch((error) => {
      fill(summary);
      throw error;
    });
    results.dataset.query = asked.q;
    fill(summary, found.hits.length > 0 && describe(asked, found));
    const notices = found.notices.map((text) => notice(text));
    if (!found.hits.length) return [notices, nothing(asked, found)];
    const item = (one) =>
      h("li", hit(one, asked.mode, found.is_team), one.may_share && sharingButton(one, load));
    return [notices, h("ol.hits", found.hits.map(item)), pages.end(found.hits.length, found.has_more)];
  });

  const loadChoices = loader(choices, async () => {
    const { tags, projects, error } = await get("/page/filters", {}, signal).catch((error) => ({ error }));
    if (error) return h("span.meta", { title: error.message }, "Tags and projects did not load");
    return [choose("project", "Project", projects, place), choose("tag", "Tag", tags, (one) => `#${one}`)];
  });

  function choose(name, label, values, format) {
    const all = [...new Set([...values, state[name]])].filter(Boolean);
    const options = [["", `Any ${name}`], ...all.map((one) => [one, format(one)])];
    return all.length > 0 && select(label, new Map(options), state[name], set(name));
  }

  const set = (name) => (value) => {
    state[name] = value;
    pages.reset();
    return load();
  };
  const removable = (name) =>
    button([name, icon("close")], () => set("collection")(""), ".chip", {
      "aria-label": `Remove the collection ${name} from the filters`,
    });

  const node = h(
    ".view.search",
    h("h1.unseen", "Search"),
    h("search", finder("Search everything you keep", q, set("q"), { id: "query", "data-first": true })),
    h(".filters", chips("Kind", ALL_KINDS, kind, set("kind")), narrowing),
    h(
      ".under",
      summary,
      h(
        ".row",
        choices,
        select("Time", TIMES, since, set("since")),
        select("Match by", MODES, mode, set("mode")),
      ),
    ),
    results,
  );
  follow(load, signal);
  follow(() => choices.matches(":focus-within") || loadChoices(), signal);
  return { node, load: () => Promise.all([load(), loadChoices()]) };
}

function describe({ q, mode }, { hits, has_more, completed, pending }) {
  if (!q.trim()) return "Most recent";
  // Lines that match a regular expression are not ranked.
  if (mode === "regex") return `${has_more ? "The first " : ""}${counted(hits.length, "matching line")}`;
  return dotted(
    has_more ? `The best ${hits.length}` : counted(hits.length, "result"),
    completed && `also for “${completed.split(/\s/).at(-1)}”`,
    !mode && !hits.some((one) => one.has_words) && "none has these words",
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

function hit(one, mode, isTeam) {
  const isCode = one.kind === "code";
  const lines = one.excerpt.map(({ number, pieces }, index) =>
    isCode
      ? h("span.line", { "data-line": number }, marked(pieces))
      : [index > 0 && joint(one.excerpt[index - 1].pieces.join("")), marked(pieces)],
  );
  const hasTitle = one.title.some(Boolean);
  const about = dotted(
    KINDS[one.kind][0],
    one.kind === "session" || !one.source ? place(one.project, 1) : place(one.source),
    one.collection !== "default" && one.collection,
    day(one.date),
    one.query.trim() && !one.has_words && ["", "semantic"].includes(mode) && "by meaning",
  );
  const title = hasTitle ? marked(one.title) : titleOf({ ...one, title: null });
  const body = h(
    "",
    (hasTitle || one.kind !== "memory") &&
      h("h2", title, one.heading && h("span.quiet", ` › ${one.heading}`)),
    h(isCode ? ".excerpt.lines" : ".excerpt", { dir: "auto" }, lines),
    one.contradicts.map(({ text, is_newer }) =>
      h("p.doubt", h("strong", is_newer ? "Outdated by " : "Contradicts "), text),
    ),
    one.has_later && h("p.doubt", "A later memory or conversation may have changed this."),
    h(".row.meta", one.golden && h("span.badge.golden", "Golden rule"), isTeam && sharingBadge(one), about),
  );
  const at = !isCode && one.kind !== "memory" && quote(one.excerpt);
  const link = { href: readerHref(one, { q: one.query, mode, at }), "data-stop": true };
  return h("a.hit", link, h(`.kind.${one.kind}`, icon(one.kind)), body);
}

/** The excerpt's words from its first match on. Line numbers alone are too coarse in a long paragraph. */
function quote(excerpt) {
  const { pieces = [] } = excerpt.find((line) => line.pieces.length > 1) ?? excerpt[0] ?? {};
  const text = pieces.slice(pieces.length > 1 ? 1 : 0).join("");
  return [...text.replace(/^…|…$| · .*/g, "")].slice(0, PLACE_CHARACTERS).join("");
}
