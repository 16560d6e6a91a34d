// Sending tasks, and following them.

import { api, changed, post, state } from "./api.js";
import { $, bar, button, count, h, note, put, reporting, some, span, table } from "./dom.js";
import { acceptFiles, tar } from "./files.js";

const POLL_MS = 400;
const TITLES = { learn: "Learning", correct: "Correction", edit: "Edit", import: "Import", "test-set": "Test images" };
const followed = new Set();

acceptFiles($("teach-drop"), reporting(async (files, hidden) => {
  if (!files.length) throw new Error("There is no file in that. Drop folders of images.");
  const isArchive = files.length === 1 && !files[0].path.includes("/");
  const title = isArchive ? files[0].path : count(files.length, "file");
  const body = isArchive ? files[0].file : tar([...files, ...hidden]);
  const options = new URLSearchParams([...new FormData($("reading"))].filter(([, value]) => value));
  if ($("dry-run").checked) return showDryRun(await post(`tasks?dry_run=true&${options}`, body), title);
  await submit(`tasks?activate=${$("activate").checked}&${options}`, body, title);
}));

function showDryRun({ notes, labels, examples, skipped }, title) {
  $("tasks").prepend(h("li", {},
    h("div", { class: "row" }, h("b", { class: "grow" }, title), span("tag", "not learnt")),
    reading(notes, skipped),
    table(["Label", "Images", "Such as"], Object.entries(labels).map(([label, n]) => [label, n, examples[label]]))));
}

function reading(notes = [], skipped = []) {
  const reasons = skipped.map(({ name, reason }) => `${name} (${reason})`);
  return [notes.map((text) => span("muted", text)), reasons.length > 0 && span("muted", `Skipped ${some(reasons, 3)}`)];
}

/** Resolves to the task once it has ended. */
export async function submit(route, body, title) {
  const [model, row] = [state.model, h("li", {}, h("b", {}, title), span("muted", "uploading"))];
  $("tasks").prepend(row);
  try {
    return await follow(await post(route, body, model), model, row, title);
  } catch (error) {
    row.remove();
    throw error;
  }
}

export const edit = (changes, title) => submit("edits", JSON.stringify(changes), title);

/** Also shows the tasks that were sent before a reload, or by others. */
export async function followRunning() {
  const model = state.model;
  for (const task of (await api("tasks")).tasks) {
    if (isRunning(task) && !followed.has(task.id)) {
      const row = h("li");
      $("tasks").prepend(row);
      reporting(follow)(task, model, row, TITLES[task.kind]);
    }
  }
}

const isRunning = (task) => task.state === "queued" || task.state === "running";

async function follow(task, model, row, title) {
  followed.add(task.id);
  const [stage, progress] = [span("muted grow"), h("div", { role: "progressbar", "aria-label": title })];
  const cancel = button("Cancel", () => api(`tasks/${task.id}`, { method: "DELETE" }, model));
  put(row, h("div", { class: "row" }, h("b", {}, title), stage, cancel), progress);
  while (isRunning(task)) {
    put(stage, task.stage ?? task.state);
    put(progress, bar(task.progress)).setAttribute("aria-valuenow", Math.round(100 * task.progress));
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    task = await api(`tasks/${task.id}`, {}, model);
  }
  put(row, outcome(task, title));
  if (model === state.model) changed(task.version);
  return task;
}

function outcome({ state, version, activated, error, report }, title) {
  const [tone, text] = !version
    ? [state === "succeeded" ? "good" : "bad", state]
    : activated ? ["good", `went live as v${version}`] : ["warn", `v${version} is held`];
  return [
    h("div", { class: "row" }, h("b", { class: "grow" }, title), span(`tag ${tone}`, text)),
    error && note("bad", error),
    report?.new_labels.length > 0 && span("muted", `New: ${some(report.new_labels)}`),
    reading(report?.reading?.notes, report?.skipped),
    version && !activated && note("warn", report?.held_back ?? "The active version changed meanwhile."),
  ];
}
