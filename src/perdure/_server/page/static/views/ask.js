import { events, get, send } from "../api.js";
import { fill, h, href, readerHref } from "../dom.js";
import { KINDS, day, dotted, place, titleOf } from "../format.js";
import { icon } from "../icons.js";
import { literal, markdown } from "../markdown.js";
import { empty, follow, heading, iconButton, keepDraft, loader, notice, pager, toast } from "../parts.js";

const CHATS = "/api/conversations";
const CUT_SHORT = "The connection ended before the answer did. Open the conversation again to see what was kept.";

export function ask({ id }, signal, keepInAddress) {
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

  const sent = keepDraft(box, `ask:${id ?? ""}`);
  const pages = pager(earlier, () => loadEarlier(), { most: 999 });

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
    hasAsked = true;
    box.value = "";
    sent();
    showMode(true);
    reply.scrollIntoView({ block: "center" });
    try {
      id ??= (await send("POST", CHATS, {})).id;
      keepInAddress({ id });
      await stream(events(`${path()}/ask`, { question }), reply); // It goes on if the view is left.
    } catch (error) {
      fill(reply, notice(error instanceof TypeError ? CUT_SHORT : error.message, "bad"));
      box.value ||= question;
    }
    thread.ariaBusy = null;
    reply.scrollIntoView({ block: "nearest" });
  }

  const loadThread = loader(thread, async () =>
    (await get(path(), {}, signal)).messages.map((message) =>
      message.role === "user"
        ? h("h2.question", { dir: "auto" }, message.content)
        : h(".answer", answer({ ...message, sources: message.sources ?? [] })),
    ),
  );
  const loadEarlier = loader(earlier, async () => {
    const { conversations } = await get(CHATS, { limit: pages.limit + 1 }, signal);
    const shown = conversations.slice(0, pages.limit);
    if (conversations.length) {
      return [
        h("h2.label", "Earlier"),
        h(
          "ul.list",
          shown.map((one) => chat(one, loadEarlier)),
        ),
        pages.end(shown.length, conversations.length > shown.length),
      ];
    }
    const text = "Ask about your notes, meetings and people. Dates such as “last week” steer the search.";
    return empty("ask", "Every answer shows its sources", text);
  });

  showMode(Boolean(id));
  // What was asked in this view is drawn as it arrives. An answer from an earlier visit may still be on its way.
  let hasAsked = false;
  follow(() => hasAsked || (id ? loadThread() : loadEarlier()), signal);
  return {
    node: h(".view.ask", heading("Ask", "Answers from what you keep.", fresh), thread, form, earlier),
    load: () => (id ? loadThread().then(() => form.scrollIntoView({ block: "end" })) : loadEarlier()),
  };
}

async function stream(steps, reply) {
  let [content, sources, notices] = ["", [], []];
  let generated;
  const draw = loader(reply, async () => answer({ content, sources, notices, generated }));
  for await (const step of steps) {
    if (step.type === "error") throw new Error(step.message);
    if (step.type === "sources") sources = step.sources;
    if (step.failure) [content, notices] = ["", [step.failure]];
    else if (step.type === "content") content += step.content;
    if (step.type === "done") notices = step.notices;
    generated = step.generated;
    if (content || notices.length) await draw();
    if (step.type === "done") return;
  }
  throw new Error(CUT_SHORT);
}

function answer({ content, sources, notices, generated }) {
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
        (source.title || source.source) && h("span.meta", dotted(KINDS[source.kind][0], place(source.source, 1))),
      ),
    );
  return [
    notices.map((one) => notice(one)),
    (generated === false ? literal : markdown)(content, cite), // It is undefined until the answer is done.
    sources.length > 0 && h("ol.sources", { "aria-label": "Sources" }, sources.map(listed)),
    generated && h("p.meta", "Written by your language model. Check it against the sources."),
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
