// The review page: one road at a time, with the verdicts kept in the browser until they are saved.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { roads } = data;
const view = byId("view");
// A later page of the same comparison starts from its own file of decisions.
const storageKey = `tiledroads ${data.fingerprint} ${Object.keys(data.decisions).length}`;
const state = restored() ?? {
  decisions: data.decisions,
  at: Math.max(roads.findIndex((road) => !data.decisions[road.id]), 0),
};
let isKept = true;

function restored() {
  try {
    return JSON.parse(localStorage.getItem(storageKey));
  } catch {
    return null;
  }
}

function keep() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
  } catch {
    isKept = false;
  }
}

function draw(parent, tag, attributes, text = "") {
  const element = document.createElementNS(view.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function drawRoad(road) {
  const [width, height] = road.size;
  view.replaceChildren();
  view.setAttribute("viewBox", `0 0 ${width} ${height}`);
  draw(view, "image", { href: road.picture, width, height, preserveAspectRatio: "none" });
  const overlay = draw(view, "g", { "font-size": width / 50 });
  const line = (points, kind) => draw(overlay, "polyline", { points: points.join(" "), class: kind });
  for (const { points, isPath } of road.existing) line(points, isPath ? "path" : "existing");
  for (const points of road.others) line(points, "other");
  for (const points of road.lines) line(points, "own");

  const named = new Map(road.existing.map(({ name, points }) => [name, points]));
  named.delete("");
  for (const [name, points] of named) {
    const middle = (points.length - 1) / 2;
    const [before, after] = [points[Math.floor(middle)], points[Math.ceil(middle)]];
    draw(overlay, "text", { x: (before[0] + after[0]) / 2, y: (before[1] + after[1]) / 2 }, name);
  }
  const [left, bottom, bar] = [width / 25, height - width / 25, 50 / data.metresInPixel];
  line([[left, bottom], [left + bar, bottom]], "scale");
  draw(overlay, "text", { x: left + bar / 2, y: bottom - width / 80 }, "50 m");
}

function show() {
  const road = roads[state.at];
  const verdict = state.decisions[road.id];
  drawRoad(road);
  byId("title").textContent = `Rank ${road.rank} (${state.at + 1} of ${roads.length})`;
  const joins = road.closesGap ? "closes a gap in the map" : `${road.links} junction(s) with the map`;
  byId("facts").textContent = `${road.metres} m, ${joins}, ${Math.round(100 * road.likelihood)}% likely`;
  byId("verdict").textContent = { accepted: "Accepted", rejected: "Rejected" }[verdict] ?? "Not decided";
  byId("verdict").className = verdict ?? "";
  buttons.forEach((button, at) => {
    button.className = state.decisions[roads[at].id] ?? "";
    button.setAttribute("aria-current", at === state.at);
  });
  buttons[state.at].scrollIntoView({ block: "nearest" });
  const count = (kind) => roads.filter(({ id }) => state.decisions[id] === kind).length;
  byId("tally").textContent =
    `${count("accepted")} accepted, ${count("rejected")} rejected, ${count(undefined)} to go` +
    (isKept ? "" : ". This browser keeps nothing: save before you leave.");
}

function goTo(at) {
  state.at = Math.min(Math.max(at, 0), roads.length - 1);
  keep();
  show();
}

function decide(verdict) {
  state.decisions[roads[state.at].id] = verdict;
  goTo(state.at + (verdict ? 1 : 0));
}

function save() {
  const record = { format: data.format, fingerprint: data.fingerprint, decisions: state.decisions };
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(record, null, 1)], { type: "application/json" }));
  link.download = "decisions.json";
  link.click();
}

const actions = [
  ["accept", "a", () => decide("accepted")],
  ["reject", "r", () => decide("rejected")],
  ["clear", "u", () => decide(undefined)],
  ["previous", "arrowleft", () => goTo(state.at - 1)],
  ["next", "arrowright", () => goTo(state.at + 1)],
  ["hide", "h", () => view.classList.toggle("bare")],
  ["save", "s", save],
];
const buttons = roads.map((road, at) => {
  const item = byId("roads").appendChild(document.createElement("li"));
  const button = item.appendChild(document.createElement("button"));
  button.textContent = road.rank;
  button.addEventListener("click", () => goTo(at));
  return button;
});

if (roads.length) {
  for (const [id, , act] of actions) byId(id).addEventListener("click", act);
  addEventListener("keydown", (event) => {
    const action = actions.find(([, key]) => key === event.key.toLowerCase());
    // Ctrl+R must reload, and a key that is held down must not decide road after road.
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    if (!event.repeat || action[1].startsWith("arrow")) action[2]();
  });
  goTo(state.at);
} else {
  view.remove();
  byId("empty").hidden = false;
}
