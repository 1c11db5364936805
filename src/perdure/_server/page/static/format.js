// Dates, numbers and names as people read them, in the browser's locale.

const DAY = 86_400_000;

export const KINDS = {
  note: ["Note", "Notes"],
  memory: ["Memory", "Memories"],
  session: ["Conversation", "Conversations"],
  code: ["Code", "Code"],
  commit: ["Commit", "Commits"],
  mail: ["Mail", "Mail"],
  event: ["Event", "Events"],
  person: ["Person", "People"],
};

/** The server gives a whole day as its own midnight. That is the same date in every time zone. */
export function parseTime(when) {
  return new Date(typeof when === "string" ? when.replace(/T00:00:00[+-].*/, "T00:00") : when);
}

/** When an event starts and ends, on this browser's clock. */
export function spanOf({ start, end, all_day }) {
  return [start, end].map((when) => (all_day ? parseTime(when) : new Date(when)));
}

export function date(when, options = {}) {
  const moment = parseTime(when);
  const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return moment.toLocaleDateString(undefined, { day: "numeric", month: "short", year, ...options });
}

export function clock(when) {
  return new Date(when).toLocaleTimeString(undefined, { timeStyle: "short" });
}

export function midnight(when = new Date(), daysOn = 0) {
  const moment = parseTime(when);
  return new Date(moment.getFullYear(), moment.getMonth(), moment.getDate() + daysOn);
}

export function isoDay(day) {
  return new Date(day - day.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
}

/** "today", "3 days ago" or "tomorrow" within a week, and the date beyond it. */
export function day(when) {
  const days = Math.round((midnight(when) - midnight()) / DAY);
  if (Math.abs(days) > 6) return date(when);
  return new Intl.RelativeTimeFormat("en", { numeric: "auto" }).format(days, "day");
}

export function counted(number, one, many = `${one}s`) {
  return `${number.toLocaleString()} ${number === 1 ? one : many}`;
}

export function size(bytes) {
  if (bytes < 1e6) return `${Math.round(bytes / 1e3)} kB`;
  return bytes < 1e9 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e9).toFixed(2)} GB`;
}

/** The end of a path, which is what tells files apart. */
export function place(path, parts = 2) {
  return path?.split("/").slice(-parts).join("/");
}

export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** What to call a hit, a source or a record. Most memories have no title. */
export function titleOf({ title, kind, source }) {
  return title || place(source, 1) || KINDS[kind][0];
}

export function dotted(...parts) {
  return parts.filter(Boolean).join(" · ");
}

/** Only a team's store says who wrote a record. */
export function author({ written_by }) {
  return written_by && `written by ${written_by}`;
}
