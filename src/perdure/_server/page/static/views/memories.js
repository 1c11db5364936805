import { get } from "../api.js";
import { h, keepInAddress } from "../dom.js";
import { counted } from "../format.js";
import { icon } from "../icons.js";
import { button, chips, command, empty, finder, heading, loader } from "../parts.js";
import { editMemory, memoryCard } from "./memory.js";

const PAGE = 50;
const GROUPS = { "": "All", golden: "Golden rules", agent: "From agents", review: "To review" };

export function memories({ q = "", group = "" }, signal) {
  const state = { q, group };
  let limit = PAGE;
  const list = h("");
  const node = h(".view");

  const load = loader(list, async () => {
    if (!signal.aborted) keepInAddress("memories", state);
    const { memories, total } = await get("/page/memories", { ...state, limit }, signal);
    if (!total) return state.q || state.group ? noneLikeThat(state) : noneYet();
    return [
      h("p.summary", { role: "status" }, counted(total, "memory", "memories")),
      h(
        "ul.cards",
        memories.map((memory) => h("li", memoryCard(memory, changed))),
      ),
      total > memories.length && button("Show more", more, ".more"),
    ];
  });

  /** Drawing the list again would drop the focus, so restore it to the memory or its position. */
  async function changed(id) {
    const cards = () => [...list.querySelectorAll(".memory")];
    const place = cards().findIndex((card) => card.dataset.id === id);
    await load();
    (cards().find((card) => card.dataset.id === id) ?? cards()[place] ?? cards().at(-1))?.focus();
  }

  async function more() {
    limit += PAGE;
    await load();
    list.querySelectorAll(".memory")[limit - PAGE]?.focus();
  }

  const set = (name) => (value) => {
    state[name] = value;
    limit = PAGE;
    load();
  };
  const add = button([icon("plus"), "New memory"], () => editMemory(null, changed), ".primary", {
    "data-key": "n",
  });
  node.append(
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
  if (q || group !== "review")
    return empty("search", "No memory like that", "Try other words, or look under All.");
  const text =
    "Memories wait here when they came in a file, contradict another, or have earned a golden rule.";
  return empty("check", "Nothing to review", text);
}
