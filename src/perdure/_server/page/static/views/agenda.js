import { get } from "../api.js";
import { fill, h, href, keepInAddress, readerHref } from "../dom.js";
import { clock, date, dotted, isoDay, midnight } from "../format.js";
import { button, chips, command, empty, finder, heading, iconButton, loader, notice } from "../parts.js";

const SPANS = { 7: "Week", 30: "Month" };
const GUESTS = 6;

export function agenda(parameters, signal) {
  const asked = new Date(`${parameters.from}T00:00`);
  let from = Number.isNaN(asked.getTime()) ? midnight() : asked;
  let days = Object.hasOwn(SPANS, parameters.days) ? parameters.days : "7";
  let q = parameters.q ?? "";
  const [list, span] = [h(""), h("span", { role: "status" })];

  const load = loader(list, async () => {
    const [since, until] = [isoDay(from), isoDay(midnight(from, Number(days)))];
    if (!signal.aborted) keepInAddress("agenda", { from: since !== isoDay(midnight()) && since, days, q });
    fill(span, `${date(from, { month: "long" })} to ${date(midnight(from, days - 1), { month: "long" })}`);
    const { events, notices, has_calendar } = await get("/page/agenda", { since, until, q }, signal);
    if (!has_calendar) {
      const text = "Export one from Google, Outlook, Apple or Thunderbird as an .ics file, and index it.";
      return empty("event", "No calendar yet", text, command("perdure index ~/calendar.ics"));
    }
    const byDay = Map.groupBy(events, (event) => isoDay(midnight(event.start)));
    const none = q ? "No event in these days has those words." : "No event starts in these days.";
    return [
      notices.map((text) => notice(text)),
      events.length ? [...byDay.values()].map(oneDay) : empty("event", "All clear", none),
    ];
  });

  const goTo = (day) => {
    from = day;
    load();
  };
  const step = (symbol, label, key, sign) => {
    const control = iconButton(symbol, label, () => goTo(midnight(from, sign * days)));
    control.dataset.key = key;
    return control;
  };
  const node = h(
    ".view",
    heading(
      "Agenda",
      span,
      step("left", "Earlier", "ArrowLeft", -1),
      button("Today", () => goTo(midnight())),
      step("right", "Later", "ArrowRight", 1),
    ),
    h(
      ".filters",
      chips("Span", SPANS, days, (value) => {
        days = value;
        load();
      }),
      finder("Filter by word or person", q, (value) => {
        q = value;
        load();
      }),
    ),
    list,
  );
  return { node, load };
}

function oneDay(events) {
  const start = new Date(events[0].start);
  const isToday = isoDay(midnight(start)) === isoDay(midnight());
  const weekday = isToday ? "Today" : start.toLocaleDateString(undefined, { weekday: "long" });
  const title = h("h2", h("span.label", weekday), " ", h("span", date(start)));
  return h(isToday ? "section.day.today" : "section.day", title, h("ul", events.map(entry)));
}

function entry(event) {
  const last = new Date(Math.max(new Date(event.start), new Date(event.end) - 1));
  const runsOn = midnight(last) > midnight(event.start);
  const about = dotted(
    runsOn && `until ${date(last)}`,
    event.location,
    event.recurring && "repeats",
    event.calendar,
  );
  const hasEnd = !event.all_day && event.end !== event.start;
  const others = event.attendees.length - GUESTS;
  return h(
    "li.entry",
    h(".hours", event.all_day ? "All day" : clock(event.start), hasEnd && h("span.meta", clock(event.end))),
    h(
      "",
      h("a.name", { href: readerHref(event), "data-stop": true }, event.title),
      h("p.meta", about),
      h(
        ".row",
        event.attendees.slice(0, GUESTS).map(guest),
        others > 0 && h("span.meta", `and ${others} more`),
      ),
    ),
  );
}

function guest(attendee) {
  const [, name, email] = attendee.match(/^(.*) <(.*)>$/) ?? [null, attendee, attendee];
  return h("a.chip", { href: href("people", { name: email }) }, name);
}
