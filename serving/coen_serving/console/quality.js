// The test set, and the precision at which answers are accepted.

import { act, actionButton, ask } from "./actions.js";
import { load, send } from "./api.js";
import { h } from "./preact.js";
import { labelTable } from "./report.js";
import { card, count, field, figure, figures, form, loaded, muted, note, percent, points, row, some, span } from "./ui.js";
import { upload } from "./upload.js";

export const qualityScreen = (context) => h("div", { class: "columns even" }, testSet(context), context.shown && settings(context.page));

function testSet({ page, shown }) {
  const summary = load(page, "test-set");
  async function remove() {
    const text = `This deletes the test images of ${page.model} for good.`;
    if (await ask({ title: "Remove the test set?", text, confirm: "Remove it" })) await send(page, "DELETE", "test-set");
  }
  const held = ({ images, labels, dropped }) => images + dropped > 0 && [
    row(h("b", { class: "grow" }, `${count(images, "test image")} of ${count(Object.keys(labels).length, "label")}`),
      actionButton(page, "Remove the test set", remove, { class: "small" })),
    dropped > 0 && muted(`${count(dropped, "dropped one")} stay until \`coen purge\`.`),
    shown && images > 0 && loaded(load(page, `versions/${shown.version}/test`, { every: 60_000 }), "The score", (data) => score(shown, data)),
  ];
  return card("test-set", "Test set",
    muted("Every version is scored on it, and one that falls is held back. The server keeps these pictures, and never learns from them."),
    summary.error?.status !== 404 && loaded(summary, "The test set", held),
    upload(page, "test-set", { verb: "Add" }));
}

const score = (v, { accuracy, margin, change, images, taught, unknown_labels, untested_labels, labels }) => [
  figures(
    figure(percent(accuracy), `v${v.version} is right${margin === null ? "" : ` ±\u00a0${percent(margin)}`}`),
    figure(points(change) ?? "–", "points from its parent"),
    figure(images.toLocaleString("en"), "images scored")),
  labels.length > 0 && labelTable(labels),
  taught > 0 && muted(`Left out: ${count(taught, "image")} that it was taught.`),
  unknown_labels.length > 0 && muted(`Left out, since it does not know them: ${some(unknown_labels)}.`),
  untested_labels.length > 0 && muted(`With no test image: ${some(untested_labels)}.`),
];

function settings(page) {
  /** One setting, which is a share and is typed in percent. */
  function setting(name, label, value, attributes) {
    const initial = value === null ? "" : Number((100 * value).toFixed(4));
    async function save() {
      const typed = page.fields[name] ?? initial;
      await send(page, "PATCH", "settings", { [name]: typed === "" ? null : Number((typed / 100).toFixed(6)) });
    }
    return form(() => act(page, `Set ${name}`, save).then(() => page.session.failures.length || delete page.fields[name]),
      field(page, name, label, { type: "number", step: "any", initial, ...attributes }), h("button", { "aria-label": `Save ${name}` }, "Save"));
  }
  return card("accept", ["Accepting answers", span("muted", "of the live version")],
    loaded(load(page, "settings"), "The settings", ({ precision, max_drop, acceptance }) => [
      muted("With a precision, each answer says whether it can be taken without a person's look."),
      setting("precision", "Percent of accepted answers that must be right. Empty is off", precision, { min: 50, max: 99.99 }),
      acceptance && figures(
        figure(percent(acceptance.share), "would be accepted"),
        figure(percent(acceptance.threshold), "is the least confidence"),
        figure(acceptance.images.toLocaleString("en"), "images are the evidence")),
      acceptance?.notice && note("warn", acceptance.notice),
      setting("max_drop", "Points that a version may lose on the test set", max_drop, { min: 0, max: 100, required: true }),
    ]));
}
