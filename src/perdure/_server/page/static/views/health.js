import { get, send } from "../api.js";
import { fill, h, href } from "../dom.js";
import { KINDS, clock, counted, date, day, dotted, size } from "../format.js";
import { button, follow, heading, loader, notice, sentence } from "../parts.js";

const REFRESH_MILLISECONDS = 3000;
const SERIES = { files: "Notes and code", conversations: "Conversations", memories: "Memories" };

export function health(_, signal) {
  const [overview, chart, details] = [h(""), h(""), h("")];
  const outcome = h("", { role: "status" });
  let timer;

  const loadOverview = loader(overview, async () => {
    const state = await get("/page/health", {}, signal);
    clearTimeout(timer);
    if (state.pending || state.indexing) timer = setTimeout(refresh, REFRESH_MILLISECONDS);
    fill(details, sources(state), safety(state));
    return [
      verdict(state),
      h(
        "ul.figures",
        Object.keys(KINDS).map((kind) => figure(kind, state.kinds[kind])),
      ),
    ];
  });
  const loadChart = loader(chart, async () => activity((await get("/page/activity", {}, signal)).days));

  /** Do not redraw while the keyboard focus is inside the part to be redrawn. */
  function refresh() {
    if (overview.contains(document.activeElement)) timer = setTimeout(refresh, REFRESH_MILLISECONDS);
    else if (!signal.aborted) loadOverview();
  }

  const job = (path, waiting, report) => async () => {
    fill(outcome, h("p.notice.waiting", waiting));
    fill(outcome, await send("POST", path).then(report, (error) => notice(error.message, "bad")));
    await loadOverview();
  };
  const check = job("/api/check", "Checking…", ({ ok, problems, warnings }) => [
    ok && notice("The check found no damage.", "good"),
    problems.map((text) => notice(text, "bad")),
    warnings.map((text) => notice(text)),
  ]);
  const backUp = job("/api/backup", "Backing up…", ({ path, records }) =>
    notice(`Backed up and verified ${counted(records, "record")} in \`${path}\`.`, "good"),
  );
  follow(refresh, signal);
  const top = heading(
    "Health",
    "What the store holds, and how safe it is.",
    button("Check", check),
    button("Back up", backUp),
  );
  return {
    node: h(".view", top, outcome, overview, chart, details),
    async load() {
      await loadOverview();
      if (details.firstChild) await loadChart();
    },
  };
}

function verdict({ problems, pending, indexing }) {
  const work = [
    indexing,
    pending > 0 && `${counted(pending, "passage")} can be found by word, but not yet by meaning.`,
  ];
  if (!problems.length && !work.some(Boolean))
    return notice("No problems are known, and nothing is pending.", "good");
  return [problems.map((text) => notice(text)), work.map((text) => text && h("p.notice.waiting", text))];
}

function figure(kind, count = 0) {
  const link = { href: href("search", { kind }) };
  return h("li", h("a.card", link, h("strong", count.toLocaleString()), h("span.meta", KINDS[kind][1])));
}

function activity(days) {
  const names = Object.keys(SERIES);
  const total = (one) => names.reduce((sum, name) => sum + one[name], 0);
  const most = Math.max(...days.map(total));
  const when = (one) => date(`${one.day}T00:00`);
  const column = (one) => {
    const label = dotted(when(one), ...names.map((name) => one[name] && `${SERIES[name]}: ${one[name]}`));
    const bars = names
      .filter((name) => one[name])
      .map((name) => {
        const bar = h(`span.${name}`);
        bar.style.height = `${(100 * one[name]) / most}%`;
        return bar;
      });
    return h("", bars.length ? { role: "img", "aria-label": label, title: label } : {}, bars);
  };
  const legend = h(
    ".row.meta",
    names.map((name) => h("span.legend", h(`span.${name}`), SERIES[name])),
  );
  const axis = h(
    ".axis.meta",
    h("span", when(days[0])),
    h("span", `busiest day: ${most.toLocaleString()}`),
    h("span", "today"),
  );
  const quiet = h("p.quiet", "Nothing was written or changed.");
  const body = most ? [h(".chart", days.map(column)), axis, legend] : quiet;
  return h("section", h("h2.label", `The last ${days.length} days`), h(".card", body));
}

function sources({ roots }) {
  const row = ({ path, files, available, collection }) =>
    h(
      "li",
      h("span.path", path),
      available
        ? h("span.meta", dotted(collection !== "default" && collection, counted(files, "file")))
        : h("span.badge.missing", "Unavailable"),
    );
  const none = h("p.quiet", sentence("No folder is followed yet. `perdure index FOLDER` adds one."));
  return h(
    "section",
    h("h2.label", "Sources"),
    h(".card", roots.length ? h("ul.roots", roots.map(row)) : none),
  );
}

function safety(state) {
  const last = state.last_snapshot;
  const facts = {
    "Last backup": last ? `${day(last)} at ${clock(last)}, ${size(state.backup_bytes)} in all` : "none yet",
    "Second copy": state.second_copy ?? sentence("none; `second_copy` in config.toml names another disk"),
    Database: `${size(state.bytes)}, with a journal of ${size(state.journal_bytes)}`,
    Indexes: state.index_bytes > 0 && size(state.index_bytes),
    Quarantine: state.quarantine_bytes > 0 && size(state.quarantine_bytes),
    Folder: h("span.path", state.store),
    "Search model": state.model,
    Answers: state.llm ? `written by ${state.llm}` : "quoted from the sources, with no language model",
  };
  const rows = Object.entries(facts).map(([label, value]) => value && [h("dt", label), h("dd", value)]);
  return h("section", h("h2.label", "Store and backups"), h("dl.facts.card", rows));
}
