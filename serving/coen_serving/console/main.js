// The frame: the key, the model, and the screens that the key may use.

import { ask, dialog, failures } from "./actions.js";
import { load, request, resource, watching } from "./api.js";
import { classifyScreen } from "./classify.js";
import { historyScreen } from "./history.js";
import { h } from "./preact.js";
import { qualityScreen } from "./quality.js";
import { openReview, reviewScreen } from "./review.js";
import { draw, followAddress, go, mount, pageOf, signIn, state } from "./state.js";
import { discover, tray } from "./tasks.js";
import { teachScreen } from "./teach.js";
import { trafficScreen } from "./traffic.js";
import { button, card, form, loaded, muted, note, select, span } from "./ui.js";
import { versionsScreen } from "./versions.js";

const RIGHTS = ["classify", "propose", "change"];
const MODEL_NAME = /^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$/;
const NAME_RULE = "Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit.";
const SCREENS = {
  classify: { title: "Classify", view: classifyScreen, right: "classify" },
  review: { title: "Review", view: reviewScreen, right: "propose", onOpen: openReview },
  teach: { title: "Teach", view: teachScreen, right: "change", beforeAnyVersion: true },
  versions: { title: "Versions", view: versionsScreen, right: "classify" },
  quality: { title: "Quality", view: qualityScreen, right: "change", beforeAnyVersion: true },
  traffic: { title: "Traffic", view: trafficScreen, right: "change" },
  history: { title: "History", view: historyScreen, right: "change", beforeAnyVersion: true },
};

function view() {
  const { session } = state;
  const key = resource(session, "/v1/key");
  const listing = key.data && resource(session, "/v1/models");
  const models = listing?.data && [...new Set([...listing.data.models, ...(key.data.models ?? [])])];
  if (models) state.model ??= models.includes("default") ? "default" : (models[0] ?? "default");
  const content = key.error?.status === 401 ? signInForm(session)
    : !key.data ? loaded(key, "The console") : !models ? loaded(listing, "The list of models") : modelView(session, key.data);
  return [
    header(session, key.data, models),
    // Nothing of one model or key is reused for the next, not even a field's text.
    h("main", { key: models ? pageOf(session, state.model) : session, class: "stack", tabindex: -1 }, content),
    state.dialog && dialog(state.dialog),
  ];
}

function header(session, rights, models) {
  const { data: health, error } = resource(session, "/health");
  const [tone, text] = error ? ["bad", "offline"] : !health ? ["muted", "…"]
    : health.problem ? ["warn", "degraded"] : ["good", `${health.device} · ${health.engine}`];
  const names = models && [...new Set([...models, state.model])].map((name) => [name, name]);
  return h("header", { tabindex: -1 },
    h("h1", {}, h("img", { src: "/console/logo.svg", alt: "", width: 26, height: 26 }), "CoEn"),
    models && h("div", { class: "picker" },
      select("Model", state.model, names, (model) => go({ model })),
      rights.right === "change" && !rights.models && button("New model", () => newModel(session))),
    h("span", { id: "health", class: `tag ${tone}`, title: health?.problem ?? health?.backbone }, text),
    h("div", { class: "row account" },
      h("a", { href: "/docs" }, "API"),
      rights?.name && [span("tag", `Key ${rights.name}: ${rights.right}`), button("Sign out", signOut, { class: "small" })]));
}

function signOut() {
  signIn(null);
  go({ model: null }); // The next key may not be for this one.
}

function signInForm(session) {
  function submit() {
    signIn(document.getElementById("key").value.trim());
    draw();
  }
  return card("sign-in", "Sign in",
    muted("Keys come from ", h("code", {}, "coen keys add"), ". Yours is kept until you sign out or close this tab."),
    session.key && h("p", { class: "note bad", role: "alert" }, "The server does not know that key."),
    form(submit, h("label", { class: "field grow" }, "API key", h("input", { id: "key", type: "password", required: true, ref: focus })),
      h("button", { class: "primary" }, "Sign in")));
}

const focus = (element) => element && queueMicrotask(() => element.focus());

async function newModel(session) {
  async function check(name) {
    if (!MODEL_NAME.test(name)) throw new Error(`That cannot name a model. ${NAME_RULE}`);
    if ((await request(session, "/v1/models")).models.includes(name)) throw new Error(`There is a model ${name} already.`);
  }
  const model = await ask({ title: "Name the new model", text: NAME_RULE, field: "The model's name", confirm: "Continue", check });
  if (model) go({ model, screen: "teach" });
}

function modelView(session, { right }) {
  if (!MODEL_NAME.test(state.model)) return note("bad", `“${state.model}” cannot name a model. Choose another above.`);
  const page = pageOf(session, state.model);
  const listing = load(page, "versions");
  const isNew = listing.error?.status === 404;
  const has = (needed) => RIGHTS.indexOf(right) >= RIGHTS.indexOf(needed);
  const notices = h("ul", { id: "notices", tabindex: -1, "aria-label": "Tasks and failures" }, failures(session), tray(session, has("change")));

  function screens({ active, versions }) {
    if (has("propose")) discover(page);
    const [chosen, live] = [page.chosen, active].map((number) => versions.find((v) => v.version === number));
    const shown = chosen ?? live ?? versions.at(-1);
    const context = { page, versions, active, shown, mayChange: has("change"), mayEdit: has("change") && live?.recipe === "coen" };
    const offered = Object.keys(SCREENS).filter((name) => has(SCREENS[name].right) && (shown || SCREENS[name].beforeAnyVersion));
    if (!offered.length) return muted(`The model ${page.model} has learnt nothing yet, and this key may not teach it.`);
    const current = offered.includes(state.screen) ? state.screen : offered[0];
    if (!shown) state.screen = current; // The first version must not change the screen.
    return [
      h("nav", { "aria-label": "Screens" }, offered.map((name) => tab(page, name, name === current))),
      h("div", { key: current, class: `stack screen ${current}`, tabindex: -1 }, SCREENS[current].view(context)),
    ];
  }
  // Only the server's own word makes a model new. Any other failure is shown as one.
  return [notices, loaded(isNew ? { data: { active: null, versions: [] } } : listing, "The list of versions", screens)];
}

function tab(page, screen, isCurrent) {
  function onClick(event) {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    SCREENS[screen].onOpen?.(page);
    go({ screen });
  }
  const href = `?${new URLSearchParams({ model: page.model, screen })}`;
  return h("a", { key: screen, href, onClick, "aria-current": isCurrent ? "page" : null }, SCREENS[screen].title);
}

addEventListener("popstate", followAddress);
// A file that misses its drop zone must not replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
addEventListener("beforeunload", (event) => {
  if ([...state.session.pages.values()].some((page) => page.review.decided.size)) event.preventDefault();
});
signIn(sessionStorage.getItem("key"));
mount(watching(view));
