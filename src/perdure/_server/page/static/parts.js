// Pieces that several views share.

import { connection } from "./api.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MILLISECONDS = 12_000;
const POSTPONE_MILLISECONDS = 300;
const PRESS_MILLISECONDS = 30;
const CONTROLS = "a, button, summary, label, [tabindex]";

export function heading(title, subtitle, ...actions) {
  return h(".heading", h("", h("h1", title), subtitle && h("p.quiet", subtitle)), h(".row", actions));
}

/** One of perdure's own messages, with commands between backticks. */
export function sentence(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

export function empty(symbol, title, text, ...more) {
  return h(".empty", h(".emblem", icon(symbol)), h("h2", title), h("p", sentence(text)), more);
}

export function command(text) {
  return h("pre.command", h("code", text));
}

export function notice(text, tone = "warning") {
  return h(`p.notice.${tone}`, icon(tone === "good" ? "check" : "warning"), h("span", sentence(text)));
}

function failure(error, retry) {
  if (error.cause === 404) return empty("search", "Not here", error.message);
  const box = empty("warning", "That did not work", error.message, button("Try again", retry));
  box.classList.add("failed");
  box.setAttribute("role", "alert");
  return box;
}

// The first click of a double click may put another control under the pointer, which must not get the second.
let clicked;
addEventListener(
  "click",
  (event) => {
    const control = event.target.closest("a, button");
    if (event.detail < 2) clicked = control;
    else if (control && !(control === clicked && control.matches("[data-repeats]"))) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);

/** A button that ignores presses while its action runs, and says so if that fails. */
export function button(label, action, style = "", attributes = {}) {
  const node = h(`button${style}`, { type: "button", ...attributes }, label);
  node.addEventListener("click", async () => {
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message);
    } finally {
      node.ariaBusy = null;
    }
  });
  return node;
}

export function iconButton(symbol, label, action, attributes = {}) {
  return button(icon(symbol), action, ".bare.square", { "aria-label": label, title: label, ...attributes });
}

/** `options` is an object or, where numbers must not come first, a map. */
export function select(label, options, value, onchange) {
  const choices = [...(options instanceof Map ? options : Object.entries(options))].map(([key, text]) =>
    h("option", { value: key, selected: key === value }, text),
  );
  return h("select", { "aria-label": label, onchange: (event) => onchange?.(event.target.value) }, choices);
}

/** Radio buttons that look like pills. */
export function chips(label, options, value, onchange) {
  const chip = ([key, text]) => {
    const radio = { type: "radio", name: label, checked: key === value, onchange: () => onchange(key) };
    return h("label.chip", h("input", radio), text);
  };
  return h(".chips", { role: "radiogroup", "aria-label": label }, Object.entries(options).map(chip));
}

export function finder(label, value, oninput, attributes = {}) {
  const input = h("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    autocomplete: "off",
    spellcheck: "false",
    value,
    oninput: () => oninput(input.value),
    ...attributes,
  });
  return h("label.finder", icon("search"), input);
}

/**
 * Return a function that fills `box` with what `render` resolves to, or with its failure.
 * One request runs at a time, and the calls made meanwhile become one, so fast typing never queues up work.
 */
export function loader(box, render) {
  let running = null;
  let wanted = false;
  async function run() {
    box.ariaBusy = "true";
    while (wanted) {
      wanted = false;
      const content = await render().catch((error) => failure(error, load));
      // A button that is replaced during a press gets no click, and the click may change what should be drawn.
      if (box.matches(":active")) wanted = true;
      else redraw(box, content);
      while (box.matches(":active")) await new Promise((resolve) => setTimeout(resolve, PRESS_MILLISECONDS));
    }
    box.ariaBusy = running = null;
  }
  function load() {
    wanted = true;
    return (running ??= run());
  }
  return load;
}

/** Fill `box` anew. The focus stays on its item of a list, or in its place if the item has gone. */
function redraw(box, content) {
  if (content === box.firstChild) return;
  const focused = document.activeElement;
  if (focused === box || !box.contains(focused)) return fill(box, content);
  const listItems = () => [...box.querySelectorAll("[data-stop]")];
  const identify = (item) => item.dataset.id ?? item.hash;
  const item = focused.closest("[data-stop]") ?? focused.closest("li")?.querySelector("[data-stop]");
  const place = listItems().indexOf(item);
  fill(box, content);
  const items = listItems();
  const same = item ? items.find((one) => identify(one) === identify(item)) : box;
  const controls =
    focused === item ? [] : [...((same?.closest("li") ?? same)?.querySelectorAll(CONTROLS) ?? [])];
  const control = controls.find((one) => one.isEqualNode(focused));
  (control ?? (item && (same ?? items[place] ?? items.at(-1))))?.focus({ preventScroll: true });
}

/** Call `load` whenever the store changes, until `signal` ends. It waits for a person who is busy in the view. */
export function follow(load, signal) {
  let timer;
  function update() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const isBusy = !getSelection().isCollapsed || document.querySelector("main:active, dialog[open]");
    if (isBusy) timer = setTimeout(update, POSTPONE_MILLISECONDS);
    else load();
  }
  connection.addEventListener("change", update, { signal });
}

/** How much of the list in `box` to ask for, and the list's end, which says what is left out and loads it. */
export function pager(box, load, { size = 50, most = 10_000, limit = size } = {}) {
  const pages = { limit: Math.min(limit, most), reset: () => (pages.limit = size), end };

  async function more(shown) {
    pages.limit = Math.min(pages.limit + size, most);
    const pressed = document.activeElement;
    await load();
    // The redraw removes the pressed button, which leaves the focus on the body.
    const hasMoved = ![pressed, document.body].includes(document.activeElement);
    if (!hasMoved) box.querySelectorAll("[data-stop]")[shown]?.focus();
  }

  /** `total` is the length of the whole list or, if that is not known, whether it goes on. */
  function end(shown, total) {
    if (total !== true && !(total > shown)) return null;
    const count = shown.toLocaleString();
    const text = total === true ? `These are the first ${count}.` : `${count} of ${total.toLocaleString()}.`;
    if (pages.limit >= most) return h("p.rest", `${text} Narrow the list to see the others.`);
    return h(
      "p.rest",
      text,
      button("Show more", () => more(shown)),
    );
  }

  return pages;
}

const drafts = new Map();

/** Keep what is typed in `field` for when its view is opened again. Call the result once the text is sent. */
export function keepDraft(field, name) {
  if (drafts.has(name)) field.value = drafts.get(name);
  field.addEventListener("input", () =>
    field.value.trim() ? drafts.set(name, field.value) : drafts.delete(name),
  );
  return () => drafts.delete(name);
}

addEventListener("beforeunload", (event) => {
  if (drafts.size || document.querySelector("dialog[data-unsaved]")) event.preventDefault();
});

let toastTimer;

export function toast(text, undo) {
  const box = document.getElementById("toast");
  const undone = async () => {
    await undo();
    toast("Undone.");
  };
  fill(box, h("", h("span", sentence(text)), undo && button("Undo", undone, ".undo")));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(box), undo ? TOAST_MILLISECONDS : TOAST_MILLISECONDS / 2);
}

/** A modal form. It stays open, with what was typed, if `submit` fails, and asks before it discards typing. */
export function dialog(title, body, verb, submit) {
  const problem = h("", { role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (!submit || form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await submit();
      box.close();
    } catch (error) {
      fill(problem, notice(error.message, "bad"));
    } finally {
      form.ariaBusy = null;
    }
  };
  const cancel = () => {
    if (!box.matches("[data-unsaved]")) return box.close();
    const discard = button("Discard it", () => box.close(), ".danger");
    fill(problem, h(".row.unsaved", notice("What you typed is not saved."), discard));
  };
  // Browsers let a page refuse only the first `cancel` event, so the key is caught as well.
  const oncancel = (event) => {
    if (event.type === "keydown" && (event.key !== "Escape" || event.isComposing)) return;
    event.preventDefault();
    cancel();
  };
  const oninput = () => {
    const fields = [...form.querySelectorAll("textarea, input:not([type]), input[type=text]")];
    box.toggleAttribute(
      "data-unsaved",
      fields.some((field) => field.value !== field.defaultValue),
    );
  };
  const actions = [button(submit ? "Cancel" : verb, cancel), submit && h("button.primary", verb)];
  const form = h("form", { onsubmit, oninput }, h("h2", title), body, problem, h(".row.end", actions));
  const box = h(
    "dialog",
    { "aria-label": title, oncancel, onkeydown: oncancel, onclose: () => box.remove() },
    form,
  );
  document.body.append(box);
  box.showModal();
}
