import { get } from "../api.js";
import { h, href, readerHref } from "../dom.js";
import { clock, counted, date, day, dotted, place, spanOf, titleOf } from "../format.js";
import { icon } from "../icons.js";
import { link } from "../markdown.js";
import { command, empty, finder, follow, heading, loader, notice, pager } from "../parts.js";

// A briefing has at most this many of each.
const [MEETINGS, NOTES, TASKS] = [5, 10, 50];

export function people({ q = "", name }, signal, keepInAddress) {
  return name ? briefing(name, signal) : directory(q, signal, keepInAddress);
}

function directory(q, signal, keepInAddress) {
  const list = h("");
  const pages = pager(list, () => load(), { most: 999 });
  const load = loader(list, async () => {
    keepInAddress({ q });
    const { people, notices } = await get("/api/people", { query: q, limit: pages.limit + 1 }, signal);
    return [notices.map((text) => notice(text)), draw(people)];
  });
  function draw(people) {
    const shown = people.slice(0, pages.limit);
    const end = pages.end(shown.length, people.length > shown.length);
    if (people.length) return [h("ul.list.people", shown.map(row)), end];
    if (q.trim())
      return empty("search", "Nobody by that name", "Try part of a name, a nickname or an email.");
    const text = "Index an address book (.vcf, or a CSV from Google or Outlook), or a calendar with guests.";
    return empty("person", "Nobody here yet", text, command("perdure index ~/contacts.vcf"));
  }
  const find = (value) => {
    q = value;
    pages.reset();
    load();
  };
  follow(load, signal);
  const box = finder("Find somebody", q, find, { "data-first": true });
  return { node: h(".view", heading("People", "From your address books and calendars."), box, list), load };
}

function avatar(name) {
  const words = name.match(/\p{L}[^\s@]*(?:@\S*)?/gu) ?? ["?"];
  const initials = (words.length > 1 ? [words[0], words.at(-1)] : words).map(([first]) => first).join("");
  return h("span.avatar", { "aria-hidden": "true" }, initials.toUpperCase());
}

function role({ position, company }) {
  return [position, company].filter(Boolean).join(" at ");
}

function row(person) {
  const about = dotted(role(person), person.emails[0] ?? person.phones[0]);
  const who = h("span.who", h("span.name", person.name), h("span.meta", about));
  const seen = person.last_seen && h("span.meta", `met ${day(person.last_seen)}`);
  const target = { href: href("people", { name: person.id }), "data-stop": true };
  return h("li", h("a", target, avatar(person.name), who, seen));
}

function briefing(name, signal) {
  const article = h("article");
  const load = loader(article, async () => {
    const found = await get("/api/brief", { name }, signal).catch((error) => {
      if (error.cause !== 400) throw error;
    });
    if (!found) return choices(name, signal);
    const { person, next_meetings, last_meetings, tasks, notes, mail, notices } = found;
    const [inAgenda, inSearch] = ["agenda", "search"].map((view) => href(view, { q: person.name }));
    const counts = [counted(person.meeting_count, "meeting"), counted(person.mention_count, "mention")];
    const sections = [
      section("Next meetings", next_meetings.map(meeting), MEETINGS, inAgenda),
      section("Open tasks", tasks.map(mention), TASKS, inSearch),
      section("Recent notes", notes.map(mention), NOTES, inSearch),
      section("Recent mail", mail.map(mention), NOTES, inSearch),
      section("Last meetings", last_meetings.map(meeting), MEETINGS, inSearch),
    ];
    return [
      h("header.portrait", avatar(person.name), heading(person.name, dotted(role(person), ...counts))),
      notices.map((text) => notice(text)),
      facts(person),
      sections.some(Boolean) ? sections : h("p.quiet", "No meeting or note names them yet."),
    ];
  });
  follow(load, signal);
  const back = h(
    "a.button.bare.back",
    { href: href("people"), "data-key": "Escape" },
    icon("left"),
    "People",
  );
  return { node: h(".view", back, article), load };
}

/** The name or the email fits several people. */
async function choices(name, signal) {
  const query = name.match(/<(.*)>$/)?.[1] ?? name;
  const { people } = await get("/api/people", { query }, signal);
  return [heading(name, "This could be any of these people."), h("ul.list.people", people.map(row))];
}

function facts(person) {
  const known = {
    Email: person.emails.map((email) =>
      link(`mailto:${encodeURIComponent(email).replace("%40", "@")}`, email),
    ),
    Phone: person.phones.map((one) => (person.phone_labels[one] ? `${one} (${person.phone_labels[one]})` : one)),
    Address: person.addresses,
    "Also called": person.aliases,
    Birthday: person.birthday
      ? [date(`2000-${person.birthday}T00:00`, { month: "long", year: undefined })]
      : [],
    Web: person.urls.map((url) => link(url, url)),
    Note: person.notes,
    From: person.sources.map((source) => place(source, 1)),
  };
  const rows = Object.entries(known)
    .filter(([, values]) => values.length)
    .map(([label, values]) => [
      h("dt", label),
      h(
        "dd",
        values.map((value) => h("", { dir: "auto" }, value)),
      ),
    ]);
  return rows.length > 0 && h("dl.facts.card.person", rows);
}

function section(title, rows, most, rest) {
  const more = rows.length >= most && h("p.summary", `At most ${most} are shown. `, h("a", { href: rest }, "Find the others"));
  return rows.length > 0 && h("section", h("h2.label", title), h("ul.list", rows), more);
}

function meeting(event) {
  const when = dotted(date(spanOf(event)[0], { weekday: "short" }), !event.all_day && clock(event.start));
  return line(event, event.title, dotted(event.location, event.calendar), when);
}

function mention(one) {
  return line(one, one.text.replace(/^[-*+] (\[.\] )?/, ""), titleOf(one), day(one.date));
}

function line(record, text, about, when) {
  const what = h("span.who", h("span", text), h("span.meta", about));
  return h("li", h("a", { href: readerHref(record), "data-stop": true }, what, h("span.meta", when)));
}
