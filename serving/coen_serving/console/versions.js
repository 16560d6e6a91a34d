// The versions as a tree, and their accuracy over time.

import { changed, post, state } from "./api.js";
import { $, button, count, h, percent, put, some, span, svg, when } from "./dom.js";

const ROW = 40;
const LANE = 14;
const KINDS = { learn: "More images", correct: "Correction", edit: "Edit", import: "Import" };

export async function activate(version) {
  await post("rollback", JSON.stringify({ version }));
  changed(version);
}

export function drawVersions() {
  const byNumber = new Map(state.versions.map((v) => [v.version, v]));
  const focused = document.activeElement.closest?.("#tree li")?.id;
  const newestFirst = state.versions.toReversed();
  const graphs = branches(newestFirst, byNumber);
  put($("tree"), newestFirst.map((v, n) => row(v, byNumber.get(v.parent), graphs[n])));
  $(focused)?.querySelector("button").focus();
  put($("chart"), chart(state.versions.filter((v) => v.accuracy !== null), byNumber));
}

function row(v, parent, graph) {
  const known = new Set(parent?.labels);
  const added = v.labels.filter((label) => !known.has(label));
  const summary = added.length ? `+ ${some(added, 3)}` : KINDS[v.kind];
  const verb = v.version < state.active && !v.held_back ? "Roll back" : "Activate";
  const current = { "aria-current": v.version === state.selected };
  return h("li", { id: `version-${v.version}` }, graph,
    h("button", { class: "pick grow", onclick: () => changed(v.version), ...current },
      h("b", {}, `v${v.version}`),
      h("span", { class: "grow", title: count(v.labels.length, "label") }, summary),
      v.held_back && v.version !== state.active && span("tag warn", "held"),
      h("time", { class: "muted" }, when(v.created)),
      h("b", {}, percent(v.accuracy))),
    span("state", v.version === state.active
      ? span("tag good", "live")
      : button(verb, () => activate(v.version), { "aria-label": `${verb}: version ${v.version}` })));
}

/** A drawing for each row. Each lane leads down to the parent that it is waiting for. */
function branches(newestFirst, byNumber) {
  const x = (lane) => LANE * (lane + 0.5);
  const edge = (d) => svg("path", { class: "edge", d });
  const lanes = [];
  const drawn = newestFirst.map((v) => {
    const own = [lanes.indexOf(v.version), lanes.indexOf(null), lanes.length].find((lane) => lane >= 0);
    const shapes = lanes.map((awaited, lane) => {
      if (awaited !== v.version) return awaited && edge(`M${x(lane)} 0V${ROW}`);
      lanes[lane] = null;
      return edge(`M${x(lane)} 0Q${x(lane)} ${ROW / 2} ${x(own)} ${ROW / 2}`);
    });
    lanes[own] = byNumber.has(v.parent) ? v.parent : null;
    return [shapes, lanes[own] && edge(`M${x(own)} ${ROW / 2}V${ROW}`), dot(v, x(own), ROW / 2)];
  });
  return drawn.map((shapes) => svg("svg", { width: LANE * lanes.length, height: ROW, "aria-hidden": true }, shapes));
}

const dot = (v, cx, cy) =>
  svg("circle", { cx, cy, r: 4, class: v.version === state.active ? "live" : "" },
    svg("title", {}, `v${v.version}: ${percent(v.accuracy)}`));

function chart(rated, byNumber) {
  if (rated.length < 2) return null;
  const [width, height, left] = [$("chart").clientWidth, 130, 48];
  const floor = Math.min(0.9, Math.floor(10 * Math.min(...rated.map((v) => v.accuracy))) / 10);
  const x = (v) => left + 8 + ((width - left - 24) * rated.indexOf(v)) / (rated.length - 1);
  const y = (share) => 8 + ((height - 32) * (1 - share)) / (1 - floor);
  const stride = Math.ceil((40 * rated.length) / width);
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Accuracy by version" },
    [floor, (floor + 1) / 2, 1].map((share) => [
      svg("line", { x1: left - 6, x2: width, y1: y(share), y2: y(share) }),
      svg("text", { x: 0, y: y(share) + 4 }, `${Math.round(100 * share)}%`),
    ]),
    rated.map((v) => {
      const parent = byNumber.get(v.parent);
      return rated.includes(parent)
        && svg("line", { class: "edge", x1: x(parent), y1: y(parent.accuracy), x2: x(v), y2: y(v.accuracy) });
    }),
    rated.map((v, n) => [
      dot(v, x(v), y(v.accuracy)),
      n % stride === 0 && svg("text", { x: x(v), y: height - 2, "text-anchor": "middle" }, `v${v.version}`),
    ]));
}
