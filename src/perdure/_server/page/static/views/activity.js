// The frame of the three views that look back: sessions, what agents were told, and what was forgotten.

import { get } from "../api.js";
import { fill, h, href } from "../dom.js";
import { markdown } from "../markdown.js";
import { heading, notice, pager } from "../parts.js";

const VIEWS = {
  sessions: ["Sessions", "What you and your agents did."],
  recalled: ["Told to agents", "What hooks on this machine handed to agents in the last 30 days."],
  forgotten: ["Forgotten", "What was taken out of the store, and can come back."],
};
// The most that the API gives at once.
const MOST = 1000;

const notices = h("");

export function frame(name, ...content) {
  const link = ([key, [title]]) => h("a", { href: href(key), "aria-current": key === name && "page" }, title);
  return h(
    ".view.history",
    heading("Activity", VIEWS[name][1]),
    h(".switch", { role: "navigation", "aria-label": "Activity" }, Object.entries(VIEWS).map(link)),
    fill(notices),
    content,
  );
}

/** Get a list, and show what the server says that it lacks. */
export async function getList(path, parameters, signal) {
  const page = await get(path, parameters, signal);
  fill(
    notices,
    page.notices.map((text) => notice(text)),
  );
  return page;
}

/** What an agent said. The store escapes its headings, so that they do not start a new turn. */
export function said(text) {
  return h(".clipped", markdown(text.replace(/^\\(?=#)/gm, "")));
}

export function pagerOf(list, load, size) {
  return pager(list, load, { size, most: MOST });
}

/** `<details>` that stay as the person left them when the list is drawn again. `opened` holds their keys. */
export function fold(opened, key, label, ...content) {
  const ontoggle = ({ target }) => (target.open ? opened.add(key) : opened.delete(key));
  return h("details", { open: opened.has(key), ontoggle }, h("summary", label), content);
}
