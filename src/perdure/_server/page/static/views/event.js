// One occurrence of an event, which may differ from its series.

import { get } from "../api.js";
import { h, href, readerHref } from "../dom.js";
import { clock, date, dotted, midnight, spanOf } from "../format.js";
import { icon } from "../icons.js";
import { button, follow, heading, loader } from "../parts.js";

export function occurrence({ id, collection, start }, signal) {
  const article = h("article");
  const load = loader(article, async () => {
    const event = await get("/page/event", { id, collection, start }, signal);
    const facts = {
      When: describeTime(event),
      Where: event.location,
      With: event.attendees.length > 0 && h(".row", event.attendees.map(guest)),
      Calendar: event.calendar,
    };
    const record = { href: readerHref({ id, collection }) };
    return [
      heading(event.title, null, h("a.button", record, event.recurring ? "The whole series" : "The record")),
      h(
        "dl.facts.card",
        Object.entries(facts).map(([label, value]) => value && [h("dt", label), h("dd", value)]),
      ),
      event.description && h(".text", h(".plain", { dir: "auto" }, event.description)),
    ];
  });
  follow(load, signal);
  const back = () => (history.length > 1 ? history.back() : location.assign(href("agenda")));
  const control = button([icon("left"), "Back"], back, ".bare.back", { "data-key": "Escape" });
  return { node: h(".view", control, article), load };
}

/** The last moment that belongs to the event. */
export function lastMoment(event) {
  const [start, end] = spanOf(event);
  return new Date(Math.max(start, end - 1));
}

function describeTime(event) {
  const [start, end] = spanOf(event);
  const [first, last] = [start, lastMoment(event)].map((one) => date(one, { weekday: "long", month: "long" }));
  if (event.all_day) return first === last ? first : `${first} to ${last}`;
  if (end <= start) return dotted(first, clock(start));
  const endsLater = midnight(lastMoment(event)) > midnight(start);
  return `${dotted(first, clock(start))} to ${dotted(endsLater && last, clock(end))}`;
}

export function guest(attendee) {
  const [, name] = attendee.match(/^(.*) <.*>$/) ?? [null, attendee];
  return h("a.chip", { href: href("people", { name: attendee }) }, name);
}
