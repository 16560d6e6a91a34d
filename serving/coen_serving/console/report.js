// One version's report, and what can be done with that version.

import { actionButton } from "./actions.js";
import { load, refresh, send } from "./api.js";
import { download } from "./files.js";
import { h } from "./preact.js";
import { edit } from "./tasks.js";
import { bar, card, count, figure, figures, loaded, muted, note, percent, points, row, select, some, span, table, when } from "./ui.js";

export function report(context) {
  const { page, shown: v, mayChange } = context;
  // A model's name can be reused, so the task tells one version 3 from another.
  const detail = () => load(page, `versions/${v.version}`, { every: Infinity, tag: v.task });
  return card("report", [`Version ${v.version}`, span("muted", `${v.parent ? `from v${v.parent}, ` : ""}${when(v.created)}`)],
    mayChange && actions(context),
    v.held_back && v.version !== context.active && note("warn", `Held back. ${v.held_back}`),
    mayChange
      ? loaded(detail(), "The report", (data) => findings(context, data))
      : [muted(`Labels: ${some(v.labels, 50)}`), muted("This key may not read reports.")]);
}

export async function activate(page, version) {
  await send(page, "POST", "rollback", { version });
  await refresh(page);
  if (page.chosen === version) page.chosen = null;
}

function actions({ page, shown: v, active, versions, mayEdit }) {
  const name = `v${v.version}`;
  const isAncestor = (number) => number === v.version || (number > v.version && isAncestor(versions.find((x) => x.version === number)?.parent));
  const mayApply = mayEdit && active && ["learn", "correct", "review"].includes(v.kind) && !isAncestor(active);
  const exporting = (format) => async () =>
    download(await send(page, "GET", `versions/${v.version}/export?format=${format}`), `${page.model}-${v.version}.${format}`);
  return row(
    v.version !== active && actionButton(page, `${isAncestor(active) ? "Roll back to" : "Activate"} ${name}`,
      () => activate(page, v.version), { class: "primary small" }),
    mayApply && actionButton(page, `Apply ${name} to the live version`,
      () => edit(page, { apply_tasks: [v.version] }, `Apply ${name}`), { class: "small" }),
    actionButton(page, `Export ${name}`, exporting("coen"), { class: "small" }),
    mayEdit && actionButton(page, `Export ${name} as ONNX`, exporting("onnx"), { class: "small" }));
}

function findings(context, v) {
  const { page, active } = context;
  const { assessment, dropped, test } = v.report;
  const paired = test?.change_margin ? test : assessment;
  const merging = ({ new_label, old_label }) => () => edit(page, { merge: { [new_label]: old_label } }, `Merge ${new_label}`);
  return [
    assessment.takeovers.map((x) =>
      note("warn", `“${x.new_label}” takes over images of “${x.old_label}”. `,
        v.version === active && actionButton(page, `Merge ${x.new_label} into ${x.old_label}`, merging(x), { class: "small" }))),
    dropped && note("muted", `Dropped ${count(dropped.images, "image")}. \`coen purge\` removes the versions that hold them.`),
    figures(
      figure(percent(assessment.accuracy), assessment.margin === null ? "accuracy" : `accuracy ±\u00a0${percent(assessment.margin)}`),
      test?.images > 0 && figure(percent(test.accuracy), `on the test set ±\u00a0${percent(test.margin)}`),
      figure(points(paired.change) ?? "–", `points of change${paired.change_margin ? ` ±\u00a0${(100 * paired.change_margin).toFixed(1)}` : ""}`),
      figure(v.labels.length, assessment.unjudged_labels ? `labels, ${assessment.unjudged_labels} not judged` : "labels"),
      figure(v.images.toLocaleString("en"), "images")),
    assessment.suspects.length > 0 && section("May be mislabelled", suspects(context, v)),
    section("Labels, weakest first", labelTable(assessment.labels)),
    assessment.confusions.length > 0 && section("Most confused",
      table("Confusions", ["Label", "Taken for", "Images"], assessment.confusions.map((x) => [x.label, x.taken_for, x.images]))),
    section("ToP check", transfer(v.report)),
    section("Prompt pool", h("ul", { class: "pool" }, assessment.pool.map(entry))),
    assessment.caveats.map((caveat) => note("muted", caveat)),
  ];
}

const section = (title, content) => [h("h3", {}, title), content];

export const labelTable = (rows) =>
  table("Labels", ["Label", "", "Accuracy", "Change", "Images"],
    rows.toSorted((a, b) => (a.accuracy ?? 2) - (b.accuracy ?? 2)).map((x) =>
      [x.label, bar(x.accuracy ?? 0), span("number", percent(x.accuracy)), points(x.change), x.images]));

/** All the choices make one version. An edit builds on the live version, so only that offers them. */
function suspects({ page, active }, v) {
  const rows = v.report.assessment.suspects;
  const headings = ["Image", "Label", "Looks like"];
  if (v.version !== active) return table("Doubtful images", headings, rows.map((x) => [x.name, x.label, x.looks_like]));
  const nameOf = (x) => `suspect ${v.task} ${x.sha256}`;
  const [relabelled, unwanted] = ["relabel", "drop"].map((choice) => rows.filter((x) => page.fields[nameOf(x)] === choice));
  const chosen = relabelled.length + unwanted.length;
  const changes = { relabel: Object.fromEntries(relabelled.map((x) => [x.sha256, x.looks_like])), drop_images: unwanted.map((x) => x.sha256) };
  async function apply() {
    if (!(await edit(page, changes, `Mend ${count(chosen, "image")}`)).version) return;
    for (const x of rows) delete page.fields[nameOf(x)];
  }
  const choices = (x) => [["keep", "Keep"], ["relabel", `Relabel as ${x.looks_like}`], ["drop", "Drop"]];
  return [
    table("Doubtful images", ["Image", "Label", "Action"], rows.map((x) =>
      [x.name, x.label, select(`What to do with ${x.name}`, page.fields[nameOf(x)] ?? "keep", choices(x), (value) => (page.fields[nameOf(x)] = value))])),
    chosen > 0 && row(actionButton(page, `Change ${count(chosen, "image")} of v${active}`, apply, { key: "suspects", class: "primary small" })),
  ];
}

function transfer({ transfer: top, enhancement, trained_entry }) {
  const [tone, verdict] = top.passed === null ? ["muted", "not run"] : top.passed ? ["good", "passed"] : ["accent", "failed"];
  const risks = top.pool_risk !== null
    && ` Risk is ${top.pool_risk.toFixed(3)} with entry ${top.matched_entry}, and ${top.fresh_risk.toFixed(3)} with a fresh prompt.`;
  const origin = enhancement ? `, enhanced from ${enhancement.sources.join(" and ")}` : "";
  return h("p", {}, span(`tag ${tone}`, verdict), ` ${top.reason}`, risks, trained_entry && ` Entry ${trained_entry} was trained${origin}.`);
}

const entry = ({ id, has_prompt, images, labels, leaves_early }) =>
  h("li", {}, h("b", {}, has_prompt ? `Entry ${id}` : "No prompt"), ` · ${count(images, "image")}`,
    leaves_early > 0 && ` · ${percent(leaves_early)} answered early`, muted(some(labels, 4)));
