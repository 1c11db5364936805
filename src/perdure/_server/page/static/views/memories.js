import { get } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { icon } from "../icons.js";
import { button, chips, command, empty, finder, follow, heading, loader, notice, pager } from "../parts.js";
import { memoryCard } from "./memory.js";
import { editMemory } from "./memory_forms.js";

const GROUPS = {
  "": "All",
  golden: "Golden rules",
  agent: "From agents",
  learnt: "Learnt",
  review: "To review",
};

export function memories({ q = "", group = "" }, signal, keepInAddress) {
  const state = { q, group };
  const list = h("");
  const pages = pager(list, () => load());
  let role = null;

  const load = loader(list, async () => {
    keepInAddress(state);
    const page = await get("/page/memories", { ...state, limit: pages.limit }, signal);
    role = page.role;
    const notices = page.notices.map((text) => notice(text));
    if (!page.total) return [notices, state.q || state.group ? noneLikeThat(state) : noneYet()];
    return [
      notices,
      h("p.summary", { role: "status" }, counted(page.total, "memory", "memories")),
      h(
        "ul.cards",
        page.memories.map((memory) => h("li", memoryCard(memory, changed))),
      ),
      pages.end(page.memories.length, page.total),
    ];
  });
  follow(load, signal);

  /** After a form or a toast, the focus goes to the memory. */
  async function changed(id) {
    await load();
    if (document.activeElement.closest(".memory, dialog[open]")) return;
    list.querySelector(`[data-id="${CSS.escape(id)}"]`)?.focus();
  }

  const set = (name) => (value) => {
    state[name] = value;
    pages.reset();
    load();
  };
  const add = button([icon("plus"), "New memory"], () => editMemory(null, changed, role), ".primary", {
    "data-key": "n",
  });
  const node = h(
    ".view.memories",
    heading("Memories", "What you and your agents have chosen to keep.", add),
    h(".filters", chips("Show", GROUPS, group, set("group")), finder("Find a memory", q, set("q"))),
    list,
  );
  return { node, load };
}

function noneYet() {
  const text = "Add one here, or give your coding agents one memory and see what they learn.";
  return empty("memory", "No memories yet", text, command("perdure setup"));
}

function noneLikeThat({ q, group }) {
  if (!q && group === "learnt")
    return empty(
      "memory",
      "Nothing learnt yet",
      "A rule that you state to an agent appears here, with your words.",
    );
  if (q || group !== "review")
    return empty("search", "No memory like that", "Try other words, or look under All.");
  const text =
    "Memories wait here when they were learnt, came in a file, contradict another, or have earned a golden rule.";
  return empty("check", "Nothing to review", text);
}
