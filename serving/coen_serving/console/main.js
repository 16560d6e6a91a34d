// Choosing a model, and keeping the page in step with the server.

import { api, askForKey, request, state } from "./api.js";
import { clearAnswers } from "./classify.js";
import { $, ask, h, note, put, reporting } from "./dom.js";
import { drawHistory, drawReport } from "./report.js";
import { followRunning } from "./teach.js";
import { drawVersions } from "./versions.js";

const REFRESH_MS = 5000;
let drawn = null;

async function start() {
  const { models } = await (await request("/v1/models")).json();
  const named = new URLSearchParams(location.search).get("model");
  state.model = named ?? (models.includes("default") ? "default" : (models[0] ?? "default"));
  put($("model"), [...new Set([...models, state.model])].map((name) => h("option", {}, name)));
  $("model").value = state.model;
  state.selected = drawn = null;
  clearAnswers();
  put($("tasks"));
  await refresh();
}

function open(model) {
  history.pushState(null, "", `?${new URLSearchParams({ model })}`);
  return start();
}

async function refresh(select) {
  const model = state.model;
  const { active, versions } = await api("versions").catch(when(404, () => ({ active: null, versions: [] })));
  if (model !== state.model) return;
  // A selection that was on the live version stays on the live version.
  const wanted = select ?? (state.selected === state.active ? active : state.selected);
  const selected = versions.some((v) => v.version === wanted) ? wanted : (active ?? versions.at(-1)?.version);
  Object.assign(state, { active, versions, selected });
  const mayOnlyClassify = when(403, (error) => put($("report"), note("muted", error.message)));
  followRunning().catch(() => {});
  if (drawn === (drawn = JSON.stringify(state))) return;

  $("welcome").hidden = versions.length > 0;
  $("known").hidden = $("classify").hidden = versions.length === 0;
  if (versions.length === 0) return;
  put($("answering"), `with v${selected}${selected === active ? "" : ", which is not live"}`);
  put($("labels"), versions.find((v) => v.version === selected).labels.map((value) => h("option", { value })));
  drawVersions();
  await Promise.all([drawReport(), $("history").open && drawHistory()]).catch(mayOnlyClassify);
}

const when = (status, recover) => (error) => {
  if (error.status !== status) throw error;
  return recover(error);
};

async function checkHealth() {
  const health = await request("/health").then((response) => response.json(), () => null);
  const [tone, text] = !health ? ["bad", "offline"]
    : health.problem ? ["warn", "degraded"] : ["good", `${health.device} · ${health.engine}`];
  Object.assign(put($("health"), text), { className: `tag ${tone}`, title: health?.problem ?? health?.backbone ?? "" });
}

addEventListener("changed", reporting(({ detail }) => refresh(detail)));
addEventListener("popstate", reporting(start));
addEventListener("resize", drawVersions);
// A file that misses its drop zone must not replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
$("model").onchange = reporting(() => open($("model").value));
$("history").ontoggle = reporting(() => $("history").open && drawHistory());
$("set-key").onclick = reporting(async () => (await askForKey()) !== null && start());
$("new-model").onclick = reporting(async () => {
  const name = await ask("Name the new model", "Letters, digits, dots, dashes and underscores.");
  if (name) await open(name);
});

setInterval(() => {
  if (document.hidden) return;
  checkHealth();
  if (drawn) refresh().catch(() => (drawn = drawn && "failed"));
}, REFRESH_MS);
checkHealth();
reporting(start)();
