// Classifying dropped images, and correcting the answers.

import { post, state } from "./api.js";
import { $, bar, button, h, note, percent, put, reporting, span } from "./dom.js";
import { acceptFiles } from "./files.js";
import { submit } from "./teach.js";

const AT_ONCE = 8;
const KEPT = 200;

acceptFiles($("classify-drop"), reporting(async (dropped) => {
  const [model, version] = [state.model, state.selected === state.active ? null : state.selected];
  const files = dropped.slice(0, KEPT).map(({ file }) => file);
  clearAnswers(KEPT - files.length);
  const firstOld = $("answers").firstChild;
  for (let start = 0; start < files.length && model === state.model; start += AT_ONCE) {
    const chunk = files.slice(start, start + AT_ONCE);
    const answer = await classify(chunk, model, version);
    chunk.forEach((file, n) => {
      const details = h("div", { class: "grow" });
      const picture = h("img", { src: URL.createObjectURL(file), alt: file.name, title: file.name });
      $("answers").insertBefore(h("li", {}, picture, details), firstOld?.isConnected ? firstOld : null);
      show(details, file, answer.results[n], answer);
    });
  }
  if (dropped.length > KEPT) throw new Error(`Only the first ${KEPT} are shown. For more, use \`coen classify\`.`);
}));

export function clearAnswers(keep = 0) {
  for (const row of [...$("answers").children].slice(keep)) {
    URL.revokeObjectURL(row.firstChild.src);
    row.remove();
  }
}

function classify(files, model, version) {
  const form = new FormData();
  for (const file of files) form.append("files", file);
  return post(`classify?top_k=3${version ? `&version=${version}` : ""}`, form, model);
}

function show(details, file, result, { version, stale }) {
  if (result.error) return put(details, h("b", {}, file.name), note("bad", result.error));

  async function correct(label) {
    const model = state.model;
    const query = new URLSearchParams({ label, name: file.name });
    const send = () => submit(`corrections?${query}`, file, `${file.name} is ${label}`);
    const task = await send().catch((error) => {
      const [question, advice] = error.message.split(" To add ");
      if (!(advice && confirm(`${question}\n\nOK adds “${label}” as a new label.`))) throw error;
      query.set("new_label", true);
      return send();
    });
    if (!task.activated) return;
    const answer = await classify([file], model);
    show(details, file, answer.results[0], answer);
  }

  const other = h("input", {
    class: "small",
    list: "labels",
    placeholder: "other…",
    "aria-label": `The right label for ${file.name}`,
    onkeydown: ({ key }) => key === "Enter" && other.value.trim() && reporting(correct)(other.value.trim()),
  });
  return put(
    details,
    h("div", { class: "row" },
      h("b", { class: "grow label" }, result.label),
      result.unknown && span("tag warn", "like nothing taught"),
      result.accept === false && span("tag warn", "needs a look"),
      stale && span("tag warn", "may be stale"),
      span("muted number", `${percent(result.confidence)} · v${version}`)),
    bar(result.confidence),
    h("div", { class: "row muted" }, "Wrong? It is",
      result.top.slice(1).map(({ label }) => button(label, () => correct(label))), other),
  );
}
