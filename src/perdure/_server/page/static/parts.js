// Pieces that several views share.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MILLISECONDS = 12_000;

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

export function iconButton(symbol, label, action) {
  return button(icon(symbol), action, ".bare.square", { "aria-label": label, title: label });
}

export function select(label, options, value, onchange) {
  const choices = Object.entries(options).map(([key, text]) =>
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
      fill(box, await render().catch((error) => failure(error, load)));
    }
    box.ariaBusy = running = null;
  }
  function load() {
    wanted = true;
    return (running ??= run());
  }
  return load;
}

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

/** A modal form. It stays open, with what was typed, if `submit` fails. */
export function dialog(title, body, verb, submit) {
  const problem = h("", { role: "alert" });
  const close = () => box.close();
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await submit();
      close();
    } catch (error) {
      fill(problem, notice(error.message, "bad"));
    }
  };
  const actions = [button(submit ? "Cancel" : verb, close), submit && h("button.primary", verb)];
  const form = h("form", { onsubmit }, h("h2", title), body, problem, h(".row.end", actions));
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
}
