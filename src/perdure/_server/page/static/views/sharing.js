// Whether a team sees a record, and the button that changes it.

import { send } from "../api.js";
import { h } from "../dom.js";
import { button, dialog, toast } from "../parts.js";

export function sharingBadge(record) {
  return record.private ? h("span.badge.private", "Private") : h("span.badge", "Shared");
}

/** `record` may be a hit. Sharing asks first, because what a colleague has read cannot be taken back. */
export function sharingButton(record, changed) {
  const set = async (stop) => {
    await send("POST", "/api/share", { id: record.id, collection: record.collection, stop });
    toast(stop ? "It is private now." : "Shared with your team.");
    await changed(record.id);
  };
  if (!record.private) return button("Make private", () => set(true), ".bare");
  const text = "Everybody in your team, and their agents, can then read all of it.";
  return button("Share", () => dialog("Share this?", h("p", text), "Share it", () => set(false)), ".bare");
}
