// Everything that was forgotten, with a way back for as long as there is one.

import { send } from "../api.js";
import { h } from "../dom.js";
import { counted, date, day, dotted, KINDS, place } from "../format.js";
import { button, chips, empty, follow, loader, toast } from "../parts.js";
import { frame, getList, pagerOf } from "./activity.js";

const PAGE = 50;
const GROUPS = {
  "": "All",
  memory: "Memories",
  session: "Conversations",
  file: "Files and folders",
  other: "Other",
};
const PATHS = { file: "File", folder: "Folder" };
const OBSTACLES = {
  expired: "Too long ago to bring back",
  missing: "No longer on the disk",
  "not allowed": "Only its author or an admin can bring it back",
};

export function forgotten({ group = "" }, signal, keepInAddress) {
  const list = h("");
  const pages = pagerOf(list, () => load(), PAGE);

  const load = loader(list, async () => {
    keepInAddress({ group });
    const { forgotten, total } = await getList("/api/forgotten", { group, limit: pages.limit }, signal);
    if (!total) {
      const text = "A record can come back for 30 days, and a file for as long as it is on the disk.";
      return empty("check", "Nothing is forgotten", `${text} What was purged is gone for good.`);
    }
    return [
      h("p.summary", { role: "status" }, counted(total, "item")),
      h("ul.list.gone", forgotten.map(row)),
      pages.end(forgotten.length, total),
    ];
  });
  follow(load, signal);

  function row(one) {
    const isPath = one.kind in PATHS;
    const name = isPath ? place(one.id, 1) : one.title || one.text || "A conversation or an item of a file";
    const about = dotted(
      PATHS[one.kind] ?? KINDS[one.kind]?.[0],
      isPath && one.id,
      one.files > 0 && counted(one.files, "file"),
      one.time && `forgotten ${day(one.time)}`,
      one.by_agent && "removed by an agent",
      one.until && `can come back until ${date(one.until)}`,
    );
    return h(
      "li",
      { tabindex: "-1", "data-stop": true, "data-id": one.id },
      h("", h("p.name", name), one.title && one.text && h("p", one.text), h("p.meta", about)),
      one.obstacle ? h("span.meta", OBSTACLES[one.obstacle]) : button("Bring back", () => restore(one)),
    );
  }

  async function restore({ id, collection, kind }) {
    // A folder's files may be in several collections.
    const target = { id, collection: kind in PATHS ? null : collection };
    const { restored } = await send("POST", "/api/records/undo", target).finally(load);
    if (restored) toast(kind === "folder" ? `${counted(restored, "file")} came back.` : "It is back.");
    else toast("Nothing came back. It is back already, or nothing of it can be read.");
  }

  const choose = (value) => {
    group = value;
    pages.reset();
    load();
  };
  return { node: frame("forgotten", h(".filters", chips("Show", GROUPS, group, choose)), list), load };
}
