// Sending tasks, and following them in a tray that every screen shows.

import { actionButton } from "./actions.js";
import { load, refresh, send } from "./api.js";
import { h } from "./preact.js";
import { draw, go } from "./state.js";
import { button, count, muted, note, row, some, span } from "./ui.js";

export const TITLES = {
  learn: "Learning", correct: "Correction", review: "Review", edit: "Edit", import: "Import", "test-set": "Test images",
};
const isOver = (task) => Boolean(task) && task.state !== "queued" && task.state !== "running";

/** Resolves to the task once it has ended. `onAccepted` is called once the server has it. */
export async function submit(page, route, body, title, onAccepted) {
  // Only a plain success makes room by itself.
  for (const x of page.tasks) if (x.task?.activated && !x.task.report?.skipped.length) page.tasks.delete(x);
  const own = { title, task: null, ended: Promise.withResolvers() };
  page.tasks.add(own);
  draw();
  try {
    own.task = await send(page, "POST", route, body);
  } catch (error) {
    page.tasks.delete(own);
    throw error;
  }
  for (const x of page.tasks) if (x !== own && x.task?.id === own.task.id) page.tasks.delete(x);
  onAccepted?.();
  draw();
  return own.ended.promise;
}

export const edit = (page, changes, title) => submit(page, "edits", changes, title);

/** Also follows the tasks that were sent before a reload, or by others. */
export function discover(page) {
  const onData = ({ tasks }) => {
    const known = new Set([...page.tasks].map((x) => x.task?.id));
    for (const task of tasks.filter((x) => !isOver(x) && !known.has(x.id))) {
      page.tasks.add({ title: TITLES[task.kind], task, ended: Promise.withResolvers() });
    }
  };
  return load(page, "tasks", { onData });
}

export const tray = (session, mayChange) =>
  [...session.pages.values()].flatMap((page) => [...page.tasks].map((own) => notice(page, own, mayChange)));

function notice(page, own, mayChange) {
  const { task } = own;
  const title = h("b", {}, `${own.title} (${page.model})`);
  const item = (...children) => h("li", { key: own, class: "notice task", tabindex: -1 }, h("div", { class: "stack tight grow" }, ...children));
  if (!task) return item(row(title, span("muted", "uploading")), h("progress", { "aria-label": own.title }));
  const dismiss = button("Dismiss", () => (page.tasks.delete(own), own.ended.resolve(task)), { key: "dismiss", class: "small" });
  if (isOver(task)) return item(outcome(page, task, title, dismiss));

  function onData(latest) {
    own.task = latest;
    if (isOver(latest)) refresh(page).then(() => own.ended.resolve(latest));
  }
  const { error } = load(page, `tasks/${task.id}`, { every: 500, onData });
  const isLost = error?.status < 500;
  const cancel = () => send(page, "DELETE", `tasks/${task.id}`);
  return item(
    row(title, span("muted grow number", `${task.stage ?? task.state}, ${Math.round(100 * task.progress)}%`),
      isLost ? dismiss : mayChange && actionButton(page, `Cancel ${own.title}`, cancel, { key: task.id, text: "Cancel", class: "small" })),
    h("progress", { "aria-label": own.title, value: task.progress }),
    error && note("warn", `${error.message}${isLost ? "" : " Still asking."}`));
}

function outcome(page, { state, version, activated, error, report, test_set }, title, dismiss) {
  const [tone, text] = !version
    ? [{ succeeded: "good", cancelled: "muted", failed: "bad" }[state], state]
    : activated ? ["good", `went live as v${version}`] : ["warn", `v${version} is held`];
  function show() {
    page.chosen = version;
    go({ model: page.model, screen: "versions" });
  }
  const skipped = (report ?? test_set)?.skipped ?? [];
  return [
    row(title, span(`tag ${tone}`, text), span("grow"),
      version && !activated && button(`Show v${version}`, show, { key: "show", class: "small" }), dismiss),
    error && h("p", { class: "note bad", role: "alert" }, error),
    report && !activated && note("warn", report.held_back ?? "The live version changed meanwhile."),
    report?.new_labels.length > 0 && muted(`New: ${some(report.new_labels)}`),
    test_set && muted(`Added ${count(test_set.images, "test image")}.`),
    skipped.length > 0 && muted(`Skipped ${some(skipped.map(({ name, reason }) => `${name} (${reason})`), 3)}`),
  ];
}
