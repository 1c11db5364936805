import { get } from "../api.js";
import { fill, h, href, readerHref } from "../dom.js";
import { clock, date, dotted, isoDay, midnight, spanOf } from "../format.js";
import { button, chips, command, empty, finder, follow, heading, iconButton, loader, notice } from "../parts.js";
import { guest, lastMoment } from "./event.js";

const SPANS = { 7: "Week", 30: "Month" };
const GUESTS = 6;

export function agenda(parameters, signal, keepInAddress) {
  const asked = new Date(`${parameters.from}T00:00`);
  let from = Number.isNaN(asked.getTime()) ? midnight() : asked;
  let days = Object.hasOwn(SPANS, parameters.days) ? parameters.days : "7";
  let q = parameters.q ?? "";
  const [list, span] = [h(""), h("span", { role: "status" })];
  const picker = h("input", {
    type: "date",
    "aria-label": "Go to a date",
    min: "1000-01-01",
    max: "8999-12-31",
    onchange: () => picker.value && picker.validity.valid && goTo(new Date(`${picker.value}T00:00`)),
  });

  const load = loader(list, async () => {
    const [first, end] = [from, midnight(from, Number(days))];
    keepInAddress({ from: +first !== +midnight() && isoDay(first), days, q });
    if (document.activeElement !== picker) picker.value = isoDay(first);
    fill(span, `${date(from, { month: "long" })} to ${date(midnight(from, days - 1), { month: "long" })}`);
    // The daemon's days may begin at other times than this browser's.
    const [since, until] = [midnight(first, -2), midnight(end, 2)].map(isoDay);
    const { events: near, notices, has_calendar } = await get("/page/agenda", { since, until, q }, signal);
    const warnings = notices.map((text) => notice(text));
    if (!has_calendar) {
      const text = "Export one from Google, Outlook, Apple or Thunderbird as an .ics file, and index it.";
      return [warnings, empty("event", "No calendar yet", text, command("perdure index ~/calendar.ics"))];
    }
    const events = near
      .filter((event) => spanOf(event)[0] < end && lastMoment(event) >= first)
      .sort((one, other) => spanOf(one)[0] - spanOf(other)[0]);
    const byDay = Map.groupBy(events, (event) => Math.max(first, midnight(spanOf(event)[0])));
    const none = q ? "No event in these days has those words." : "There is no event in these days.";
    return [warnings, events.length ? [...byDay].map(oneDay) : empty("event", "All clear", none)];
  });

  const goTo = (day) => {
    from = day;
    load();
  };
  const step = (symbol, label, key, sign) => {
    const attributes = { "data-key": key, "data-repeats": true };
    return iconButton(symbol, label, () => goTo(midnight(from, sign * days)), attributes);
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
      picker,
      finder("Filter by word or person", q, (value) => {
        q = value;
        load();
      }),
    ),
    list,
  );
  follow(load, signal);
  return { node, load };
}

function oneDay([day, events]) {
  const start = new Date(day);
  const isToday = isoDay(midnight(start)) === isoDay(midnight());
  const weekday = isToday ? "Today" : start.toLocaleDateString(undefined, { weekday: "long" });
  const title = h("h2", h("span.label", weekday), " ", h("span", date(start)));
  return h(isToday ? "section.day.today" : "section.day", title, h("ul", events.map((event) => entry(event, start))));
}

function entry(event, day) {
  const [start, end] = spanOf(event);
  const beganEarlier = start < day;
  const about = dotted(
    beganEarlier && `since ${date(start)}`,
    midnight(lastMoment(event)) > day && `until ${date(lastMoment(event))}`,
    event.location,
    event.recurring && "repeats",
    event.calendar,
  );
  const hasEnd = !event.all_day && event.end !== event.start;
  const begins = event.all_day ? "All day" : beganEarlier ? "Under way" : clock(start);
  const others = event.attendees.length - GUESTS;
  return h(
    "li.entry",
    h(".hours", begins, hasEnd && h("span.meta", clock(end))),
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
