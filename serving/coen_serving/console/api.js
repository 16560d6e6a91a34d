// The public HTTP API, and the state that the page's parts share.

import { ask } from "./dom.js";

export const state = { model: "default", active: null, versions: [], selected: null };

let asking = null;

export function askForKey() {
  asking ??= ask("API key", "From `coen keys add`. It is kept until this tab closes.", "password").then((key) => {
    asking = null;
    if (key !== null) sessionStorage.setItem("key", key);
    return key;
  });
  return asking;
}

export async function request(path, { method = "GET", body } = {}) {
  for (;;) {
    const key = sessionStorage.getItem("key");
    const headers = key ? { Authorization: `Bearer ${encodeURIComponent(key)}` } : {};
    const response = await fetch(path, { method, body, headers }).catch(() => {
      throw new Error("The server does not answer. Is `coen serve` running?");
    });
    if (response.status === 401 && (await askForKey()) !== null) continue;
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({ error: response.statusText }));
    throw Object.assign(new Error(error), { status: response.status });
  }
}

export const pathOf = (model, route) => `/v1/models/${encodeURIComponent(model)}/${route}`;

export async function api(route, options, model = state.model) {
  return (await request(pathOf(model, route), options)).json();
}

export const post = (route, body, model) => api(route, { method: "POST", body }, model);

/** Tells the page that the model has changed on the server. */
export const changed = (selected) => dispatchEvent(new CustomEvent("changed", { detail: selected }));
