// The frame around the views: signing in, the address, and the state of the connection.

import { connection, hasKey, pulse, signIn, signOut } from "./api.js";
import { fill, h, href, makeAddressKeeper } from "./dom.js";
import { icon } from "./icons.js";
import { listenForKeys, showKeys } from "./keyboard.js";
import { button, command, empty, iconButton, notice } from "./parts.js";
import { agenda } from "./views/agenda.js";
import { ask } from "./views/ask.js";
import { occurrence } from "./views/event.js";
import { forgotten } from "./views/forgotten.js";
import { health } from "./views/health.js";
import { memories } from "./views/memories.js";
import { people } from "./views/people.js";
import { reader } from "./views/reader.js";
import { recalled } from "./views/recalled.js";
import { search } from "./views/search.js";
import { sessions } from "./views/sessions.js";

// A view takes its parameters, a signal that ends with it, and a function that keeps its state in the address.
// It returns its node and a function to load it.
const VIEWS = {
  search: { title: "Search", symbol: "search", build: search },
  memories: { title: "Memories", symbol: "memory", build: memories },
  ask: { title: "Ask", symbol: "ask", build: ask },
  agenda: { title: "Agenda", symbol: "event", build: agenda },
  people: { title: "People", symbol: "person", build: people },
  sessions: { title: "Activity", symbol: "activity", build: sessions },
  health: { title: "Health", symbol: "health", build: health },
  event: { title: "Event", build: occurrence },
  recalled: { title: "Told to agents", tab: "sessions", build: recalled },
  forgotten: { title: "Forgotten", tab: "sessions", build: forgotten },
  read: { title: "Reader", build: reader },
};
const PULSE_MILLISECONDS = 2_000;
const HIDDEN_PULSE_MILLISECONDS = 15_000;
const YEAR_SECONDS = 365 * 86_400;
const GONE = "The daemon does not answer. All that was saved is safe. This page goes on when it is back: `perdure ui` starts it.";
const SIGN_IN = "Run this in a terminal. It opens the page with a link that works once.";

const [side, main, banner] = ["side", "main", "banner"].map((id) => document.getElementById(id));
const tabs = Object.entries(VIEWS)
  .filter(([, view]) => view.symbol)
  .map(([name, view]) => h("a", { href: href(name) }, icon(view.symbol), h("span", view.title)));
let state = null;
let leaving = new AbortController();

async function route() {
  if (location.hash.startsWith("#code=")) return start();
  if (side.hidden) return;
  const [, asked, parameters] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const name = Object.hasOwn(VIEWS, asked) ? asked : "search";
  const { signal } = leave("dialog:not([data-unsaved])");
  const given = Object.fromEntries(new URLSearchParams(parameters));
  const { node, load } = VIEWS[name].build(given, signal, makeAddressKeeper(name, signal));
  document.title = `${VIEWS[name].title} · perdure`;
  for (const tab of tabs) tab.ariaCurrent = tab.hash === href(VIEWS[name].tab ?? name) ? "page" : null;
  fill(main, node);
  scrollTo(0, 0);
  (main.querySelector("[data-first]") ?? main).focus({ preventScroll: true });
  await load();
  const followed = [...main.querySelectorAll("a")].find((link) => link.hash === history.state?.followed);
  if (!signal.aborted) followed?.focus(); // Back returns to the link by which the view was left.
}

function leave(dialogs) {
  leaving.abort();
  for (const open of document.querySelectorAll(dialogs)) open.close();
  return (leaving = new AbortController());
}

async function start() {
  const [, code] = location.hash.match(/^#code=(.*)/) ?? [];
  let reason = SIGN_IN;
  if (code !== undefined) {
    history.replaceState(null, "", href("search"));
    await signIn(code).catch((error) => (reason = error.message));
  }
  await pulse();
  if (state === "signed-out") return showSignedOut(reason);
  side.hidden = false;
  await route();
}

function showSignedOut(reason) {
  leave("dialog");
  side.hidden = true;
  document.title = "Signed out · perdure";
  fill(banner);
  fill(document.getElementById("toast"));
  fill(main, h(".gate", empty("lock", "You are signed out", reason, command("perdure ui"))));
}

/** While the daemon is away the view stays, so that unsaved input is not lost. Signing out clears it. */
function onState({ detail }) {
  if (detail === state) return;
  const isBack = state === "gone" && detail === "here";
  state = detail;
  if (side.hidden) return;
  if (state === "signed-out") return showSignedOut(SIGN_IN);
  fill(banner, state === "gone" && notice(GONE, "bad"));
  if (isBack) for (const retry of main.querySelectorAll(".failed button")) retry.click();
}

async function leaveForGood() {
  const isRevoked = await signOut();
  showSignedOut(isRevoked ? SIGN_IN : `The daemon did not answer, so only this browser is. ${SIGN_IN}`);
}

/** Another tab has signed in or out. */
function onStorage() {
  if (!hasKey()) showSignedOut(SIGN_IN);
  else if (side.hidden) start();
}

async function keepPulse() {
  if (!side.hidden) await pulse();
  applyTheme();
  setTimeout(keepPulse, document.hidden ? HIDDEN_PULSE_MILLISECONDS : PULSE_MILLISECONDS);
}

/** The theme is in a cookie, because only cookies outlive a change of the daemon's port. */
function readTheme() {
  return document.cookie.match(/(?:^|; )perdure\.theme=(light|dark)/)?.[1];
}

function switchTheme() {
  const systems = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (readTheme() ?? systems) === "dark" ? "light" : "dark";
  document.cookie = `perdure.theme=${next}; SameSite=Strict; Max-Age=${next === systems ? 0 : YEAR_SECONDS}`;
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = readTheme() ?? "";
}

fill(
  side,
  button("Skip to the content", () => main.focus(), ".skip"),
  h(".brand", h("img", { src: "/static/icon.svg", alt: "" }), "perdure"),
  h("nav", { "aria-label": "Views" }, tabs),
  h(
    ".tools",
    iconButton("theme", "Switch between light and dark", switchTheme),
    iconButton("keys", "Keyboard shortcuts", showKeys),
    iconButton("leave", "Sign out", leaveForGood),
  ),
);
main.addEventListener("click", ({ target }) => {
  const followed = target.closest("a[href^='#/']")?.hash;
  if (followed) history.replaceState({ followed }, "");
});
connection.addEventListener("state", onState);
addEventListener("hashchange", route);
addEventListener("focus", () => side.hidden || pulse());
addEventListener("storage", onStorage);
// Browsers do not freeze a tab that holds a lock. A frozen tab stops polling, and the daemon would exit.
navigator.locks?.request("perdure", { mode: "shared" }, () => new Promise(() => {}));
keepPulse();
listenForKeys(tabs);
start();
