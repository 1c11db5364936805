// The timeline: each session with what came of it, and the command that resumes it.

import { fill, h, href, readerHref } from "../dom.js";
import { author, capital, clock, counted, date, dotted, isoDay, place } from "../format.js";
import { button, command, empty, follow, loader, select, toast } from "../parts.js";
import { fold, frame, getList, pagerOf, said } from "./activity.js";
import { sharingBadge } from "./sharing.js";

const PAGE = 20;

export function sessions({ project = "" }, signal, keepInAddress) {
  const [list, filters] = [h(""), h(".filters")];
  const pages = pagerOf(list, () => load(), PAGE);
  const opened = new Set();
  let offered = "";

  const load = loader(list, async () => {
    keepInAddress({ project });
    const { outcomes, total, projects, role } = await getList(
      "/api/timeline",
      { project, limit: pages.limit },
      signal,
    );
    offerProjects(projects);
    if (!total) return noneYet(project);
    const days = Map.groupBy(outcomes, ({ session }) => isoDay(new Date(session.start)));
    return [
      h("p.summary", { role: "status" }, counted(total, "session")),
      [...days.values()].map((ones) => [
        h("h2.label", date(new Date(ones[0].session.start), { weekday: "long", month: "long" })),
        h(
          "ul.cards",
          ones.map((one) => h("li", sessionCard(one, opened, role))),
        ),
      ]),
      pages.end(outcomes.length, total),
    ];
  });
  follow(load, signal);

  function offerProjects(projects) {
    if (offered === JSON.stringify(projects)) return; // A redraw would take the focus from the list.
    offered = JSON.stringify(projects);
    const names = Object.entries(projects).map(([name, count]) => [name, `${name} (${count})`]);
    const options = {
      "": "All projects",
      ...(project && { [project]: project }),
      ...Object.fromEntries(names),
    };
    const choose = (name) => {
      project = name;
      pages.reset();
      load();
    };
    fill(filters, (names.length > 0 || project) && select("Project", options, project, choose));
  }

  return { node: frame("sessions", filters, list), load };
}

function sessionCard(outcome, opened, role) {
  const { session, collection, conclusion, commits, resume } = outcome;
  const { id, files } = session;
  const title = session.title || "A session";
  const isOneDay = isoDay(new Date(session.start)) === isoDay(new Date(session.end));
  const span = `${clock(session.start)} – ${isOneDay ? "" : `${date(new Date(session.end))}, `}${clock(session.end)}`;
  const client = session.client?.split("-").map(capital).join(" ");
  const about = dotted(span, client, place(session.project, 1), session.branch, author(outcome));
  const items = (things, draw) =>
    h(
      "ul",
      things.map((one) => h("li", draw(one))),
    );
  const commit = (one) =>
    one.id ? h("a", { href: readerHref(one) }, h("code", one.id.slice(0, 7)), " ", one.subject) : one.subject;
  return h(
    "article.card.outcome",
    { tabindex: "-1", "data-stop": true, "data-id": id, "aria-label": title },
    h("h3", h("a", { href: readerHref({ id, collection }) }, title)),
    h(".row.meta", role && sharingBadge(outcome), about),
    conclusion ? said(conclusion.text) : h("p.quiet", "It ended without an answer."),
    files.length > 0 &&
      fold(
        opened,
        `files ${id}`,
        `${counted(files.length, "file")} changed`,
        items(files, (one) => h("code", one)),
      ),
    commits.length > 0 &&
      fold(opened, `commits ${id}`, counted(commits.length, "commit"), items(commits, commit)),
    resume &&
      h(
        ".resume",
        command(resume),
        button("Copy", () => copy(resume), ".bare"),
      ),
    h(
      ".row.actions",
      conclusion &&
        h("a.button.bare", { href: readerHref({ ...conclusion, collection }) }, "Read the conclusion"),
      h("a.button.bare", { href: href("recalled", { session: id }) }, "What it was told"),
    ),
  );
}

async function copy(text) {
  await navigator.clipboard.writeText(text).catch(() => {
    throw new Error("The browser does not allow copying. Select the command instead.");
  });
  toast("Copied. Run it in a terminal to resume the session.");
}

function noneYet(project) {
  if (project) return empty("session", "No session in this project", "Choose another project.");
  const text = "Connect your coding agents, and each of their sessions appears here.";
  return empty("session", "No sessions yet", text, command("perdure setup"));
}
