// What has happened to a model.

import { load } from "./api.js";
import { discover, TITLES } from "./tasks.js";
import { card, loaded, muted, span, table, when } from "./ui.js";

export function historyScreen({ page }) {
  const failed = discover(page).data?.tasks.filter((task) => task.error).toReversed() ?? [];
  const history = load(page, "history");
  return [
    card("history", "History", history.error?.status === 404 ? muted("Nothing has happened yet.") : loaded(history, "The history", ({ events }) =>
      table("Events", ["When", "Action", "Of", "Key"], events.toReversed().map((x) =>
        [span("number", when(x.time)), x.action, x.version ? `v${x.version}` : `task ${x.task.slice(0, 8)}`, x.actor ?? "–"])))),
    failed.length > 0 && card("failed", "Failed tasks",
      table("Failed tasks", ["When", "Task", "Why"], failed.map((x) => [span("number", when(x.accepted)), TITLES[x.kind], x.error]))),
  ];
}
