// One version's report, and the model's history.

import { api, pathOf, request, state } from "./api.js";
import { $, bar, button, count, h, note, percent, put, some, span, table, when } from "./dom.js";
import { edit } from "./teach.js";

export async function drawReport() {
  const [model, selected] = [state.model, state.selected];
  const v = await api(`versions/${selected}`);
  if (model !== state.model || selected !== state.selected) return;
  const { assessment, dropped, test } = v.report;
  const paired = test?.change_margin ? test : assessment;
  const isLive = v.version === state.active;
  const canApply = !isLive && state.active && ["learn", "correct"].includes(v.kind) && !isAncestor(v.version);
  put($("report"),
    h("div", { class: "row" },
      h("h2", { class: "grow" }, `Version ${v.version}`, span("muted", v.parent ? `from v${v.parent}` : "")),
      canApply && button("Apply to the live version", () => edit({ apply_tasks: [v.version] }, `Apply v${v.version}`)),
      button("Export", () => download(model, v.version))),
    v.held_back && !isLive && note("warn", `Held back. ${v.held_back}`),
    assessment.takeovers.map(({ new_label, old_label }) =>
      note("warn", `“${new_label}” takes over images of “${old_label}”. `,
        isLive && button("Merge them", () => edit({ merge: { [new_label]: old_label } }, `Merge ${new_label}`)))),
    dropped && note("muted", `Dropped ${count(dropped.images, "image")}. \`coen purge\` removes the versions that hold them.`),
    h("div", { class: "figures" },
      figure(percent(assessment.accuracy), assessment.margin === null ? "accuracy" : `accuracy ± ${percent(assessment.margin)}`),
      test?.images > 0 && figure(percent(test.accuracy), `on the test set ± ${percent(test.margin)}`),
      figure(points(paired.change) ?? "–", `points of change${paired.change_margin ? ` ± ${(100 * paired.change_margin).toFixed(1)}` : ""}`),
      figure(v.labels.length, assessment.unjudged_labels ? `labels, ${assessment.unjudged_labels} not judged` : "labels"),
      figure(v.images.toLocaleString("en"), "images")),
    section("ToP check", transfer(v.report)),
    section("Prompt pool", h("ul", { class: "pool" }, assessment.pool.map(entry))),
    section("Labels, weakest first", labels(assessment.labels)),
    assessment.confusions.length > 0 && section("Most confused",
      table(["Label", "Taken for", "Images"], assessment.confusions.map((x) => [x.label, x.taken_for, x.images]))),
    assessment.suspects.length > 0 && section("May be mislabelled", suspects(assessment.suspects, isLive)),
    assessment.caveats.map((caveat) => note("muted", caveat)));
}

export async function drawHistory() {
  const { events } = await api("history");
  const rows = events.toReversed().map((x) =>
    [when(x.time), x.action, x.version ? `v${x.version}` : `task ${x.task.slice(0, 8)}`, x.actor ?? "–"]);
  put($("history").lastChild, table(["When", "Action", "Of", "Key"], rows));
}

function isAncestor(version) {
  let number = state.active;
  while (number > version) number = state.versions.find((v) => v.version === number)?.parent;
  return number === version;
}

const section = (title, content) => [h("h3", {}, title), content];
const figure = (value, caption) => h("div", {}, h("b", {}, value), span("muted", caption));

function points(change) {
  if (change === null) return null;
  const tone = Math.abs(change) < 0.0005 ? "muted" : change > 0 ? "good" : "bad";
  return span(`number ${tone}`, `${change > 0 ? "+" : ""}${(100 * change).toFixed(1)}`);
}

function transfer({ transfer: top, enhancement, trained_entry }) {
  const [tone, verdict] = top.passed === null ? ["muted", "not run"] : top.passed ? ["good", "passed"] : ["accent", "failed"];
  const risks = top.pool_risk !== null
    && ` Risk is ${top.pool_risk.toFixed(3)} with entry ${top.matched_entry}, and ${top.fresh_risk.toFixed(3)} with a fresh prompt.`;
  const origin = enhancement ? `, enhanced from ${enhancement.sources.join(" and ")}` : "";
  return h("p", {}, span(`tag ${tone}`, verdict), ` ${top.reason}`, risks,
    trained_entry && ` Entry ${trained_entry} was trained${origin}.`);
}

const entry = ({ id, has_prompt, images, labels }) =>
  h("li", {}, h("b", {}, has_prompt ? `Entry ${id}` : "No prompt"), ` · ${count(images, "image")}`,
    h("p", { class: "muted" }, some(labels, 4)));

const labels = (rows) =>
  table(["Label", "", "Accuracy", "Change", "Images"],
    rows.toSorted((a, b) => (a.accuracy ?? 2) - (b.accuracy ?? 2)).map((x) =>
      [x.label, bar(x.accuracy ?? 0), span("number", percent(x.accuracy)), points(x.change), x.images]));

const suspects = (rows, isLive) =>
  table(["Image", "Label", "Looks like"], rows.map((x) => {
    const relabel = () => edit({ relabel: { [x.sha256]: x.looks_like } }, `${x.name} is ${x.looks_like}`);
    return [x.name, x.label, isLive ? button(`Relabel as ${x.looks_like}`, relabel) : x.looks_like];
  }));

async function download(model, version) {
  const href = URL.createObjectURL(await (await request(pathOf(model, `versions/${version}/export`))).blob());
  h("a", { href, download: `${model}-${version}.coen` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
