// Shortcuts. Everything they do is also possible with Tab and Enter.

import { h } from "./dom.js";
import { dialog } from "./parts.js";

const SHORTCUTS = [
  ["/", "Search"],
  ["1 – 7", "Go to a view"],
  ["↓ ↑", "Move through a list"],
  ["Enter", "Open"],
  ["Esc", "Leave a field, or go back"],
  ["n", "New memory, or new conversation"],
  ["d", "Definitions and callers, in code"],
  ["w", "Why the lines of code are there"],
  ["← →", "Earlier and later in the agenda"],
  ["u", "Undo, while it is offered"],
  ["?", "This list"],
];

const LIST_KEYS = ["Enter", "ArrowDown", "ArrowUp"];
const WAIT_MILLISECONDS = 20;
let waiting = [];

export function showKeys() {
  const rows = SHORTCUTS.map(([keys, text]) => [h("dt", h("kbd", keys)), h("dd", text)]);
  dialog("Keyboard shortcuts", h("dl.facts", rows), "Close");
}

/** A view offers a shortcut by giving a control `data-key`, and a list by giving its links `data-stop`. */
export function listenForKeys(tabs) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    // A key that is held must not go on to press whatever gets the focus next.
    if (event.repeat && event.key === "Enter" && !event.target.matches("textarea"))
      return event.preventDefault();
    if (postpone(event, tabs) || act(event.key, event.target, tabs)) event.preventDefault();
  });
}

/** Keys that go to a list wait while it loads, or they would meet the results of an earlier query. */
function postpone({ key, target }, tabs) {
  const isLoading = () => findScope().querySelector("div[aria-busy]");
  const isForList = LIST_KEYS.includes(key) && target.matches("input[type=search]");
  if (!isForList || !(waiting.length || isLoading())) {
    waiting = [];
    return false;
  }
  const keys = waiting;
  const replay = () => {
    if (keys !== waiting) return;
    if (isLoading()) return setTimeout(replay, WAIT_MILLISECONDS);
    waiting = [];
    if (document.activeElement !== target) return;
    for (const one of keys) {
      const focused = document.activeElement;
      if (one === "Enter" && focused !== target) focused.click();
      else act(one, focused, tabs);
    }
  };
  if (keys.push(key) === 1) replay();
  return true;
}

function findScope() {
  return document.querySelector("dialog[open]") ?? document.querySelector("main");
}

function act(key, target, tabs) {
  const isSearching = target.matches("input[type=search]");
  if (key === "ArrowDown" || key === "ArrowUp") {
    const isInList = isSearching || target.matches("main, [data-stop]");
    return isInList && move(target, key === "ArrowDown" ? 1 : -1);
  }
  if (key === "Enter" && isSearching) return press("[data-stop]", findScope());
  if (document.querySelector("dialog[open]")) return false;
  if (key === "Escape" && target.matches("input, textarea")) return focus("main");
  if (target.matches("textarea, select, input:not([type=radio])")) return false;
  if (key === "/") return focus("#query") || press("nav a");
  if (key === "?") return press(".tools [aria-label^=Keyboard]");
  if (key === "u") return press("#toast .undo");
  if (/^\d$/.test(key)) return Boolean(tabs[key - 1]) && press(`nav [href="${tabs[key - 1].hash}"]`);
  return !target.matches("input, pre, .table") && press(`main [data-key="${CSS.escape(key)}"]`);
}

function move(from, step) {
  const stops = [...findScope().querySelectorAll("input[type=search], [data-stop]")];
  const next = stops[stops.indexOf(from) + step];
  next?.focus();
  return Boolean(next);
}

function press(selector, scope = document) {
  const control = scope.querySelector(selector);
  control?.click();
  return Boolean(control);
}

function focus(selector) {
  const control = document.querySelector(selector);
  control?.focus({ preventScroll: selector === "main" });
  control?.select?.();
  return Boolean(control);
}
