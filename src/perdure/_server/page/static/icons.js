const SVG = "http://www.w3.org/2000/svg";

// One path each, on a grid of 24.
const PATHS = {
  search: "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
  memory: "M7 4h10v16l-5-3.8L7 20z",
  ask: "M4 5h16v11h-8l-4.5 4v-4H4z",
  event: "M4 6h16v14H4zM4 10.5h16M8.5 3.5v4M15.5 3.5v4",
  person: "M8.5 8a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0M5 20c.5-3.8 3-5.5 7-5.5s6.5 1.7 7 5.5",
  health: "M3 12.5h4L9.5 6l5 12.5 2.5-6h4",
  note: "M6 3.5h8l4 4v13H6zM9.5 12h5M9.5 15.5h5",
  code: "M8.5 7.5L4 12l4.5 4.5M15.5 7.5L20 12l-4.5 4.5",
  session: "M3.5 5h12v9H8.5l-3 3v-3h-2zM18.5 9h2v9h-2v3l-3-3H11v-1",
  commit: "M8.5 12a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0M3 12h5.5M15.5 12H21",
  mail: "M3.5 6h17v12h-17zM3.5 7l8.5 6.5L20.5 7",
  activity: "M4 12a8 8 0 1 0 16 0a8 8 0 1 0-16 0M12 7.5V12l3 2",
  left: "M14.5 6l-6 6 6 6",
  right: "M9.5 6l6 6-6 6",
  plus: "M12 5v14M5 12h14",
  close: "M7 7l10 10M17 7L7 17",
  check: "M5 12.5l4.5 4.5L19 7.5",
  warning: "M12 4l9 16H3zM12 10v4.5M12 17.2v.1",
  star: "M12 4l2.4 5.2 5.6.7-4.1 3.9 1 5.6-4.9-2.7-4.9 2.7 1-5.6L4 9.9l5.6-.7z",
  theme: "M4 12a8 8 0 1 0 16 0a8 8 0 1 0-16 0M12 4v16M12 9l4-4M12 14l6.5-6.5M12 19l8-8",
  keys: "M3 7h18v11H3zM7 11h.1M10.3 11h.1M13.7 11h.1M17 11h.1M8 14.7h8",
  leave: "M10 5H5v14h5M10 12h10M16 8l4 4-4 4",
  lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
