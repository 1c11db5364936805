import { events, get, send } from "../api.js";
import { fill, h, href, keepInAddress, readerHref } from "../dom.js";
import { KINDS, day, dotted, place, titleOf } from "../format.js";
import { icon } from "../icons.js";
import { markdown } from "../markdown.js";
import { button, empty, heading, iconButton, loader, notice, toast } from "../parts.js";

const CHATS = "/api/conversations";
const CUT_SHORT = "The answer was cut short, and is not kept. Ask again.";
const NOT_KEPT = "Your conversations are not shared with the team, so this one is not kept or followed up.";

export function ask({ id }, signal) {
  const path = () => `${CHATS}/${encodeURIComponent(id)}`;
  const thread = h(".thread", { role: "log" });
  const earlier = h("section");
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const box = h("textarea", { rows: "1", "aria-label": "Your question", "data-first": true, onkeydown });
  const form = h("form.composer", { onsubmit }, box, h("button.primary", "Ask"));
  const fresh = h("a.button", { href: href("ask"), "data-key": "n" }, icon("plus"), "New conversation");

  function showMode(isUnderWay) {
    box.placeholder = isUnderWay ? "Ask a follow-up" : "What did I agree with my landlord in March?";
    fresh.hidden = !isUnderWay;
    earlier.hidden = isUnderWay;
  }

  async function onsubmit(event) {
    event.preventDefault();
    const question = box.value.trim();
    if (!question || thread.ariaBusy) return;
    const reply = h(".answer", h("p.quiet.waiting", "Looking through your sources…"));
    thread.append(h("h2.question", { dir: "auto" }, question), reply);
    thread.ariaBusy = "true";
    box.value = "";
    showMode(true);
    reply.scrollIntoView({ block: "center" });
    try {
      id ??= await begin();
      if (id && !signal.aborted) keepInAddress("ask", { id });
      await stream(events(id ? `${path()}/ask` : "/api/ask/stream", { question }, signal), reply);
      if (!id) reply.append(h("p.meta", NOT_KEPT));
    } catch (error) {
      fill(reply, notice(error instanceof TypeError ? CUT_SHORT : error.message, "bad"));
      box.value ||= question;
    }
    thread.ariaBusy = null;
    reply.scrollIntoView({ block: "nearest" });
  }

  const loadThread = loader(thread, async () =>
    (await get(path(), {}, signal)).messages.map(({ role, content, sources }) =>
      role === "user"
        ? h("h2.question", { dir: "auto" }, content)
        : h(".answer", answer(content, sources ?? [])),
    ),
  );
  const loadEarlier = loader(earlier, async () => {
    const { conversations } = await get(CHATS, {}, signal);
    if (conversations.length) {
      return [
        h("h2.label", "Earlier"),
        h(
          "ul.list",
          conversations.map((one) => chat(one, loadEarlier)),
        ),
      ];
    }
    const text = "Ask about your notes, meetings and people. Dates such as “last week” steer the search.";
    return empty("ask", "Every answer shows its sources", text);
  });

  showMode(Boolean(id));
  return {
    node: h(".view.ask", heading("Ask", "Answers from what you keep.", fresh), thread, form, earlier),
    load: () => (id ? loadThread().then(() => form.scrollIntoView({ block: "end" })) : loadEarlier()),
  };
}

/** The id of a new conversation, or null where this machine keeps none. */
async function begin() {
  try {
    return (await send("POST", CHATS, {})).id;
  } catch (error) {
    if (error.cause === 403) return null;
    throw error;
  }
}

async function stream(steps, reply) {
  let [text, sources, notices] = ["", [], []];
  for await (const step of steps) {
    if (step.type === "error") throw new Error(step.message);
    if (step.type === "sources") sources = step.sources;
    if (step.failure) [text, notices] = ["", [step.failure]];
    else if (step.type === "content") text += step.content;
    if (step.type === "done") notices = step.notices;
    if (text || notices.length)
      fill(
        reply,
        notices.map((one) => notice(one)),
        answer(text, sources),
      );
    if (step.type !== "done") continue;
    if (step.generated)
      reply.append(h("p.meta", "Written by your language model. Check it against the sources."));
    return;
  }
  throw new Error(CUT_SHORT);
}

function answer(text, sources) {
  const cite = (number) => {
    const source = sources[number - 1];
    const label = source && `Source ${number}: ${titleOf(source)}`;
    return (
      source && h("a.citation", { href: readerHref(source), "aria-label": label, title: label }, `${number}`)
    );
  };
  const listed = (source, index) =>
    h(
      "li",
      h(
        "a",
        { href: readerHref(source) },
        h("span.citation", `${index + 1}`),
        h("span.name", titleOf(source)),
        h("span.meta", dotted(KINDS[source.kind][0], place(source.source, 1))),
      ),
    );
  return [
    markdown(text, cite),
    sources.length > 0 && h("ol.sources", { "aria-label": "Sources" }, sources.map(listed)),
  ];
}

function chat({ id, title, updated_at }, reload) {
  const remove = async () => {
    await send("DELETE", `${CHATS}/${encodeURIComponent(id)}`);
    const record = { id: `ask:${id}`, collection: "default" };
    toast("The conversation is deleted.", () => send("POST", "/api/records/undo", record).then(reload));
    await reload();
  };
  const link = { href: href("ask", { id }), "data-stop": true };
  return h(
    "li",
    h("a", link, h("span.name", title), h("span.meta", day(updated_at))),
    iconButton("close", `Delete “${title}”`, remove),
  );
}
