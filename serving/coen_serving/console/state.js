// The one state that the page is drawn from.
//
// All that a key has loaded or begun lies in its session, and all that belongs to a model in that
// model's page. An action or a response holds on to the session and page that it started from, so
// however late it comes, it cannot reach another model or another key.

import { render } from "./preact.js";

export const state = { session: null, model: null, screen: null, dialog: null };

export function signIn(key) {
  if (key) sessionStorage.setItem("key", key);
  else sessionStorage.removeItem("key");
  state.dialog?.close(null);
  state.session?.urls.forEach((url) => URL.revokeObjectURL(url));
  state.session = { key, resources: new Map(), pages: new Map(), pending: new Set(), failures: [], urls: new Set() };
}

export function pageOf(session, model) {
  if (!session.pages.has(model)) {
    session.pages.set(model, {
      session,
      model,
      chosen: null, // A version's number. Null follows the live one.
      fields: {}, // What has been typed or ticked, by the field's name.
      tasks: new Set(),
      answers: [],
      drafts: {}, // Uploads that wait to be sent, by route.
      review: { at: 0, decided: new Map() },
    });
  }
  return session.pages.get(model);
}

export function objectUrl(session, blob) {
  const url = URL.createObjectURL(blob);
  session.urls.add(url);
  return url;
}

export function go({ model = state.model, screen = state.screen }) {
  const query = Object.entries({ model, screen }).filter(([, value]) => value);
  history.pushState(null, "", `?${new URLSearchParams(query)}`);
  followAddress();
}

export function followAddress() {
  const query = new URLSearchParams(location.search);
  state.dialog?.close(null);
  Object.assign(state, { model: query.get("model"), screen: query.get("screen") });
  draw();
}

let view = () => null;

export function mount(root) {
  view = root;
  followAddress();
}

export function draw() {
  const around = [];
  for (let x = document.activeElement; x; x = x.parentElement) around.push(x);
  render(view(), document.getElementById("page"));
  // Where the focused control has gone, the nearest part around it takes the focus.
  if (around.length && !around[0].isConnected && document.activeElement === document.body) {
    around.find((x) => x.isConnected && x.hasAttribute("tabindex"))?.focus({ preventScroll: true });
  }
}

/** Returns an event handler that makes a change and draws it. */
export const changing = (change) => (...values) => {
  change(...values);
  draw();
};
