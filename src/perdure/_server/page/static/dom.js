// Building the page. Strings only ever become text nodes, so nothing that is stored can become markup.

/** `h("a.hit", { href, onclick }, ...children)`. Children that are false, null or empty are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, rest);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

/** The address of a view, without the parameters that are empty. */
export function href(view, parameters = {}) {
  return `#/${view}${query(parameters)}`;
}

export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Return a function that keeps the state of the view on screen in the address, for a reload or Back to find. */
export function makeAddressKeeper(view, signal) {
  let kept = location.hash;
  return (parameters) => {
    // When the user moves on, the address changes a moment before the signal ends.
    if (signal.aborted || location.hash !== kept) return;
    try {
      history.replaceState(history.state, "", href(view, parameters));
      kept = location.hash;
    } catch (error) {
      if (error.name !== "SecurityError") throw error; // Safari refuses more than ten a second.
    }
  };
}

/** The reader, for anything that points at a record: a hit, a source, a mention or an event. */
export function readerHref({ id, collection, lines, line, start }, more = {}) {
  if (start) return href("event", { id, collection, start }); // One occurrence may differ from its series.
  return href("read", { id, collection, lines: lines?.join("-") ?? line, ...more });
}
