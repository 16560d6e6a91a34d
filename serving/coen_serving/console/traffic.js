// Trying a version on real requests: as a canary, or in the shadow of the live one.

import { act, actionButton } from "./actions.js";
import { load, send } from "./api.js";
import { h } from "./preact.js";
import { activate } from "./report.js";
import { card, count, field, figure, figures, form, loaded, muted, percent, row, select, table } from "./ui.js";

export const trafficScreen = (context) =>
  card("traffic", "Traffic", loaded(load(context.page, "traffic", { every: 2000 }), "The traffic", (data) =>
    (data.version ? running(context.page, data) : choosing(context))));

function choosing({ page, versions, active }) {
  const { fields } = page;
  const others = versions.filter((v) => v.version !== active).toReversed();
  const intro = muted(`v${active} answers every request. A canary answers a share of them. A shadow sees them all, and answers none.`);
  if (!others.length) return [intro, muted("There is no other version to try yet.")];
  const { version } = others.find((v) => v.version === fields.tried) ?? others[0];
  fields.tried = version; // A newer version must not take its place unseen.
  const isShadow = fields.way === "shadow";
  const start = () => send(page, "PUT", "traffic", isShadow ? { version, shadow: true } : { version, share: (fields.share ?? 10) / 100 });
  return [
    intro,
    form(() => act(page, `Try v${version}`, start),
      select("The version to try", version, others.map((v) => [v.version, `v${v.version}${v.held_back ? ", held" : ""}`]), (value) => (fields.tried = Number(value))),
      select("How to try it", fields.way ?? "canary", [["canary", "as a canary"], ["shadow", "as a shadow"]], (value) => (fields.way = value)),
      !isShadow && field(page, "share", "Percent of requests", { type: "number", min: 0, max: 100, step: "any", required: true, initial: 10 }),
      h("button", { class: "primary" }, `Try v${version}`)),
  ];
}

const running = (page, { version, share, shadow, live, answered, compared, agreement, disagreements }) => [
  row(h("b", { class: "grow" }, shadow ? `v${version} shadows v${live}, which answers.` : `v${version} answers ${percent(share)} of the requests.`),
    actionButton(page, `Make v${version} live`, () => activate(page, version), { class: "primary small" }),
    actionButton(page, `Stop trying v${version}`, () => send(page, "DELETE", "traffic"), { class: "small" })),
  figures(
    figure(percent(agreement), `agreement with v${live}, on ${count(compared, "image")}`),
    answered.map((x) => figure(x.requests.toLocaleString("en"), `requests answered by v${x.version}, with ${count(x.images, "image")}`))),
  disagreements.length > 0 && [
    h("h3", {}, "Where they differ"),
    table("Disagreements", [`v${live} says`, `v${version} says`, "Images"], disagreements.map((x) => [x.live, x.tried, x.images])),
  ],
  muted("Requests that name a version, as this page's do, are neither split nor counted."),
];
