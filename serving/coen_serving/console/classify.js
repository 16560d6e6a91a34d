// Classifying dropped images, correcting the answers, and saving them.

import { act, actionButton, isPending, withSpelling } from "./actions.js";
import { send } from "./api.js";
import { csv } from "./csv.js";
import { download, dropZone } from "./files.js";
import { h } from "./preact.js";
import { changing, draw, objectUrl, state } from "./state.js";
import { submit } from "./tasks.js";
import { bar, button, card, checkbox, count, labelList, muted, note, percent, row, select, span } from "./ui.js";

const AT_ONCE = 8;
const SHOWN = 10;
const KEPT = 2000;
const FILTERS = {
  all: ["All files", () => true],
  doubtful: ["Doubtful ones", ({ result }) => result?.unknown || result?.accept === false || result?.confidence < 0.8],
  unreadable: ["Unreadable ones", ({ result }) => result?.error],
};

export function classifyScreen(context) {
  const { page, shown, active, versions, mayEdit } = context;
  const choices = versions.toReversed().map(({ version }) => [version, `v${version}${version === active ? ", live" : ""}`]);
  const choose = (value) => (page.chosen = Number(value) === active ? null : Number(value));
  return card("classify", "Classify",
    row(span("muted", "Answer with"), select("The version that answers", shown.version, choices, choose),
      shown.version !== active && span("tag warn", "not live"),
      mayEdit && checkbox(page, "neighbours", "Name the taught images that each is most like")),
    dropZone("classify-drop", "Drop images or folders here", { "Choose images": { multiple: true } }, (files) => add(context, files)),
    page.answers.length > 0 && answers(context),
    labelList(versions.find((v) => v.version === active)?.labels ?? []));
}

function add({ page, shown, active, mayEdit }, files) {
  const asked = { version: shown.version, asLive: shown.version === active, neighbours: mayEdit && page.fields.neighbours ? 3 : 0 };
  const added = files.map(({ path, file }) => ({ ...asked, path, file, id: Math.random(), result: null }));
  return act(page, `Classify ${count(files.length, "file")}`, () => {
    if (!added.length) throw new Error("There is no file in that.");
    if (added.length + page.answers.length > KEPT) {
      throw new Error(`The list holds ${count(KEPT, "file")}. Clear it, or use \`coen classify --csv\`.`);
    }
    page.answers = [...added, ...page.answers];
    page.fields.first = 0;
    return answer(page, added);
  }, `classify ${added[0]?.id}`);
}

/** The rows must have been dropped together. */
async function answer(page, rows) {
  for (const own of rows) own.isWaiting = true;
  draw();
  try {
    for (let start = 0; start < rows.length && page.session === state.session; start += AT_ONCE) {
      const chunk = rows.slice(start, start + AT_ONCE).filter((own) => page.answers.includes(own));
      if (!chunk.length) continue;
      const body = new FormData();
      for (const { file } of chunk) body.append("files", file);
      const query = new URLSearchParams({ top_k: 3, version: chunk[0].version, neighbours: chunk[0].neighbours });
      const { results, stale } = await send(page, "POST", `classify?${query}`, body);
      chunk.forEach((own, n) => Object.assign(own, { result: results[n], stale, isWaiting: false }));
      draw();
    }
  } finally {
    for (const own of rows) own.isWaiting = false;
  }
}

function answers(context) {
  const { page } = context;
  const { answers: all, fields } = page;
  const matching = all.filter(FILTERS[fields.filter ?? "all"][1]);
  const last = Math.max(0, Math.ceil(matching.length / SHOWN) - 1) * SHOWN;
  const first = Math.min(fields.first ?? 0, last);
  const unanswered = all.filter((own) => !own.result && !own.isWaiting);
  const tally = Object.entries({
    answered: all.filter((own) => own.result?.label !== undefined), waiting: all.filter((own) => own.isWaiting),
    unreadable: all.filter((own) => own.result?.error), "not answered": unanswered,
  }).filter(([, rows]) => rows.length).map(([name, rows]) => `${rows.length} ${name}`);

  async function retry() {
    for (const rows of Map.groupBy(unanswered, (own) => `${own.version} ${own.neighbours}`).values()) await answer(page, rows);
  }
  function clear() {
    for (const own of page.answers) URL.revokeObjectURL(own.picture);
    page.answers = [];
  }
  const turn = (text, to) => button(text, () => (fields.first = Math.min(Math.max(to, 0), last)), { class: "small", "aria-disabled": to < 0 || to > last });
  return [
    row(h("b", { class: "grow", id: "tally", role: "status" }, `${count(all.length, "file")}: ${tally.join(", ")}`),
      unanswered.length > 0 && actionButton(page, "Ask again", retry, { class: "small" }),
      button("Save as CSV", () => download(csv(all), `${page.model}-answers.csv`), { class: "small" }),
      button("Clear", clear, { class: "small" })),
    row(select("Which files to list", fields.filter ?? "all", Object.entries(FILTERS).map(([key, [text]]) => [key, text]),
      (filter) => Object.assign(fields, { filter, first: 0 })), span("grow"),
      last > 0 && [span("muted number", `${first + 1} to ${Math.min(first + SHOWN, matching.length)} of ${matching.length}`),
        turn("Previous", first - SHOWN), turn("Next", first + SHOWN)]),
    h("ul", { id: "answers" }, matching.slice(first, first + SHOWN).map((own) =>
      h("li", { key: own.id, tabindex: -1 }, picture(page, own),
        h("div", { class: "stack tight grow" }, span("muted name", own.path), verdict(context, own))))),
  ];
}

function picture(page, own) {
  // The server reads formats that a browser cannot show, such as HEIC and TIFF.
  async function onError() {
    if (own.isConverted) return;
    own.isConverted = true;
    const png = await send(page, "POST", "thumbnail", own.file).catch(() => null);
    URL.revokeObjectURL(own.picture);
    own.picture = png && objectUrl(page.session, png);
    draw();
  }
  if (!own.isConverted) own.picture ??= objectUrl(page.session, own.file);
  return own.picture ? h("img", { class: "picture", src: own.picture, alt: "", onError }) : h("div", { class: "picture" });
}

function verdict(context, own) {
  const { result } = own;
  if (!result) return muted(own.isWaiting ? "Waiting…" : "Not answered.");
  if (result.error) return note("bad", result.error);
  return [
    row(h("b", { class: "grow label" }, result.label),
      result.unknown && span("tag warn", "like nothing taught"),
      result.accept !== null && (result.accept ? span("tag good", "accepted") : span("tag warn", "needs a look")),
      own.stale && span("tag warn", "may be stale"),
      span("muted number", `${percent(result.confidence)} · v${own.version}`)),
    bar(result.confidence),
    result.neighbours && muted(`Like ${result.neighbours.map((x) => `${x.name} (${x.label}, ${x.similarity.toFixed(2)})`).join(", ")}`),
    context.mayEdit && correction(context, own),
  ];
}

function correction({ page, active }, own) {
  // A correction always builds on the live version.
  if (!own.asLive && own.version !== active) return muted(`v${own.version} is not live, so its answers cannot be corrected.`);
  const key = `correct ${own.id}`;

  async function teach(label) {
    const route = (isNew) => `corrections?${new URLSearchParams({ label, name: own.path, new_label: isNew })}`;
    const task = await withSpelling(page, (isNew) => submit(page, route(isNew), own.file, `${own.path} is ${label}`));
    if (!task?.version) return;
    Object.assign(own, { typed: "", taught: label });
    if (task.activated) await answer(page, [Object.assign(own, { version: task.version, result: null, asLive: true })]);
  }
  function correct(label) {
    if (label && !(label === own.taught && label === own.result.label)) act(page, `Correct ${own.path}`, () => teach(label), key);
  }
  const busy = { "aria-disabled": isPending(page, key) };
  // Each answer gets new buttons, so that a repeated Enter cannot land on another label.
  const choice = ({ label }) => button(label, () => correct(label), { key: `${own.version} ${label}`, class: "small", ...busy });
  return h("div", { class: "row fix" }, span("muted", `Wrong? Teach v${active} that it is`),
    own.result.top.slice(1).map(choice),
    h("input", {
      class: "small", list: "labels", placeholder: "other…", "aria-label": `The right label for ${own.path}`, value: own.typed ?? "",
      onInput: changing(({ target }) => (own.typed = target.value)),
      onKeyDown: (event) => {
        if (event.key !== "Enter" || event.isComposing) return;
        event.preventDefault();
        correct(own.typed?.trim());
      },
    }));
}
