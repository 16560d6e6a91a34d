// The versions as a tree, and their accuracy over time.

import { h } from "./preact.js";
import { report } from "./report.js";
import { changing } from "./state.js";
import { TITLES } from "./tasks.js";
import { card, count, percent, some, span, when } from "./ui.js";

const ROW = 38;
const LANE = 12;

export function versionsScreen(context) {
  const byNumber = new Map(context.versions.map((v) => [v.version, v]));
  const newestFirst = context.versions.toReversed();
  const graphs = branches(context, newestFirst, byNumber);
  return h("div", { class: "columns" },
    card("versions", ["Versions", span("muted", "and their held-out accuracy")],
      chart(context, byNumber),
      // As radio buttons they are one stop for Tab, however many there are.
      h("div", { id: "tree", role: "radiogroup", "aria-label": "Versions" },
        newestFirst.map((v, n) => line(context, v, byNumber.get(v.parent), graphs[n])))),
    report(context));
}

function line({ page, active, shown }, v, parent, graph) {
  const known = new Set(parent?.labels);
  const added = v.labels.filter((label) => !known.has(label));
  const onChange = changing(() => (page.chosen = v.version === active ? null : v.version));
  return h("label", { key: v.version, id: `version-${v.version}`, title: `${when(v.created)}, ${count(v.labels.length, "label")}` },
    h("input", { type: "radio", name: "version", checked: v === shown, "aria-label": `Version ${v.version}`, onChange }),
    graph,
    h("b", {}, `v${v.version}`),
    span("grow summary", added.length ? `+ ${some(added, 3)}` : TITLES[v.kind]),
    v.version === active ? span("tag good", "live") : v.held_back && span("tag warn", "held"),
    h("b", {}, percent(v.accuracy)));
}

/** A drawing for each row. Each lane leads down to the parent that it is waiting for. */
function branches({ active }, newestFirst, byNumber) {
  const x = (lane) => LANE * (lane + 0.5);
  const edge = (d) => h("path", { class: "edge", d });
  const lanes = [];
  const drawn = newestFirst.map((v) => {
    const own = [lanes.indexOf(v.version), lanes.indexOf(null), lanes.length].find((lane) => lane >= 0);
    const shapes = lanes.map((awaited, lane) => {
      if (awaited !== v.version) return awaited && edge(`M${x(lane)} 0V${ROW}`);
      lanes[lane] = null;
      return edge(`M${x(lane)} 0Q${x(lane)} ${ROW / 2} ${x(own)} ${ROW / 2}`);
    });
    lanes[own] = byNumber.has(v.parent) ? v.parent : null;
    return [shapes, lanes[own] && edge(`M${x(own)} ${ROW / 2}V${ROW}`), dot(v, active, x(own), ROW / 2, 4)];
  });
  return drawn.map((shapes) => h("svg", { width: LANE * lanes.length, height: ROW, "aria-hidden": true }, shapes));
}

const dot = (v, active, cx, cy, r) =>
  h("circle", { cx, cy, r, class: v.version === active ? "live" : "" }, h("title", {}, `v${v.version}: ${percent(v.accuracy)}`));

function chart({ versions, active }, byNumber) {
  const rated = versions.filter((v) => v.accuracy !== null);
  if (rated.length < 2) return null;
  const [width, height, left] = [340, 110, 40];
  const floor = Math.min(0.9, Math.floor(10 * Math.min(...rated.map((v) => v.accuracy))) / 10);
  const x = (v) => left + 8 + ((width - left - 24) * rated.indexOf(v)) / (rated.length - 1);
  const y = (share) => 8 + ((height - 32) * (1 - share)) / (1 - floor);
  const stride = Math.ceil((45 * rated.length) / width);
  return h("svg", { id: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Accuracy by version" },
    [floor, (floor + 1) / 2, 1].map((share) => [
      h("line", { x1: left - 6, x2: width, y1: y(share), y2: y(share) }),
      h("text", { x: 0, y: y(share) + 4 }, `${Math.round(100 * share)}%`),
    ]),
    rated.map((v) => {
      const parent = byNumber.get(v.parent);
      return rated.includes(parent) && h("line", { class: "edge", x1: x(parent), y1: y(parent.accuracy), x2: x(v), y2: y(v.accuracy) });
    }),
    rated.map((v, n) => [
      dot(v, active, x(v), y(v.accuracy), rated.length > 25 ? 1.5 : 4),
      n % stride === 0 && h("text", { x: x(v), y: height - 2, "text-anchor": "middle" }, `v${v.version}`),
    ]));
}
