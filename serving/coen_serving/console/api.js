// The public HTTP API: requests, and answers that stay loaded while they are on the page.

import { draw, objectUrl, state } from "./state.js";

const RETRY_MS = 3000;

export const pathOf = (page, route) => `/v1/models/${encodeURIComponent(page.model)}/${route}`;

/** Resolves to the JSON or the file that is answered. A failure has a `status` if it was answered. */
export async function request(session, path, { method = "GET", body, signal } = {}) {
  const headers = session.key ? { Authorization: `Bearer ${encodeURIComponent(session.key)}` } : {};
  let response, content;
  try {
    // With its cache, a browser makes a request wait for an earlier one to the same address.
    response = await fetch(path, { method, body, headers, signal, cache: "no-store" });
    const isJson = response.headers.get("content-type")?.includes("json");
    content = await (isJson ? response.json() : response.blob());
  } catch {
    const doubt = method === "GET" ? "Is `coen serve` running?" : "Look at History before you try again.";
    throw new Error(`The server does not answer. ${doubt}`);
  }
  if (response.ok) return content;
  const message = content.error ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export function send(page, method, route, body) {
  const isRaw = body === undefined || body instanceof Blob || body instanceof FormData;
  return request(page.session, pathOf(page, route), { method, body: isRaw ? body : JSON.stringify(body) });
}

let onPage = new Set();

/** Returns `{data, error}` as last loaded. While it is drawn, it is loaded again `every` so many ms. */
export function resource(session, path, { every = 5000, tag = "", onData } = {}) {
  const key = `${path} ${tag}`;
  if (!session.resources.has(key)) session.resources.set(key, { session, path, sent: 0, shown: 0, time: 0 });
  const own = Object.assign(session.resources.get(key), { every, onData });
  onPage.add(own);
  if (!own.sent) reload(own);
  return own;
}

export const load = (page, route, options) => resource(page.session, pathOf(page, route), options);

export async function reload(own) {
  const number = ++own.sent;
  const signal = AbortSignal.timeout(Math.min(Math.max(10 * own.every, 10_000), 300_000));
  const outcome = await request(own.session, own.path, { signal }).then(
    (data) => ({ data: data instanceof Blob ? objectUrl(own.session, data) : data, error: null }),
    // A refusal is the server's last word. Through any other failure, what was loaded stands.
    (error) => (error.status < 500 && error.status !== 429 ? { data: undefined, error } : { error }),
  );
  if (number < own.shown) return; // A later request has been answered already.
  Object.assign(own, outcome, { shown: number, time: Date.now() });
  if (outcome.data) own.onData?.(outcome.data);
  draw();
}

/** Loads again all that a change to the model may have outdated. */
export function refresh(page) {
  const isOutdated = (own) => own.every < Infinity && `${own.path}/`.startsWith(pathOf(page, ""));
  const outdated = [...page.session.resources.values()].filter((own) => isOutdated(own) || own.path === "/v1/models");
  for (const own of outdated) own.time = 0;
  return Promise.all(outdated.filter((own) => onPage.has(own)).map(reload));
}

/** Wraps the page's view, to learn which resources it draws. */
export const watching = (view) => () => {
  onPage = new Set();
  return view();
};

setInterval(() => {
  for (const own of document.hidden ? [] : onPage) {
    const pause = own.error && !(own.error.status < 500) ? Math.min(own.every, RETRY_MS) : own.every;
    if (own.session === state.session && own.shown === own.sent && Date.now() - own.time >= pause) reload(own);
  }
}, 250);
