// What a user sets off: it runs once at a time, and its failure stays until it is dismissed.

import { refresh } from "./api.js";
import { h } from "./preact.js";
import { changing, draw, state } from "./state.js";

const keyOf = (page, name) => `${page.model} ${name}`;

export const isPending = (page, name) => page.session.pending.has(keyOf(page, name));

/** `name` says what it does, as in "Roll back to v2". The same one cannot run twice at once. */
export async function act(page, name, action, key = name) {
  if (isPending(page, key)) return;
  page.session.pending.add(keyOf(page, key));
  draw();
  try {
    await action();
  } catch (error) {
    page.session.failures.push({ title: `${name} (${page.model})`, message: error.message });
  }
  await refresh(page); // Until then the page would offer the same action again.
  page.session.pending.delete(keyOf(page, key));
  draw();
}

/** It is never `disabled`, which would take the focus from it. */
export const actionButton = (page, name, action, { key = name, text = name, ...attributes } = {}) =>
  h("button", {
    type: "button", key, "aria-disabled": isPending(page, key), onClick: () => act(page, name, action, key), ...attributes,
  }, text);

export const failures = (session) =>
  session.failures.map((failure) =>
    h("li", { key: failure, class: "notice failure", role: "alert" },
      h("p", { class: "grow" }, h("b", {}, `Failed: ${failure.title}. `), failure.message),
      h("button", { class: "small", onClick: changing(() => session.failures.splice(session.failures.indexOf(failure), 1)) }, "Dismiss")));

/** Resolves to what was typed, or to true, or if cancelled to null. `check` can refuse by throwing. */
export function ask(question) {
  state.dialog?.close(null);
  const { promise, resolve } = Promise.withResolvers();
  const own = { ...question, typed: "", error: null };
  own.close = (answer) => {
    document.querySelector("dialog")?.close(); // This gives the focus back.
    state.dialog = null;
    resolve(answer);
  };
  state.dialog = own;
  draw();
  return promise.finally(draw);
}

export function dialog(own) {
  async function onSubmit(event) {
    event.preventDefault();
    const typed = own.typed.trim();
    try {
      await own.check?.(typed);
      if (state.dialog === own) own.close(own.field ? typed : true);
    } catch (error) {
      own.error = error.message;
      draw();
    }
  }
  const ref = (element) => element && !element.open && queueMicrotask(() => state.dialog === own && !element.open && element.showModal());
  return h("dialog", { key: own, ref, "aria-labelledby": "question", onCancel: () => own.close(null) },
    h("form", { class: "stack", onSubmit },
      h("h2", { id: "question" }, own.title),
      h("p", { class: "muted" }, own.text),
      own.field && h("input", {
        "aria-label": own.field, required: true, autocomplete: "off", onInput: (event) => (own.typed = event.target.value),
      }),
      own.error && h("p", { class: "note bad", role: "alert" }, own.error),
      // Cancel comes first and so has the focus: a repeated Enter confirms nothing.
      h("div", { class: "row" },
        h("button", { type: "button", onClick: () => own.close(null) }, "Cancel"),
        h("button", { class: "primary" }, own.confirm))));
}

/** Calls `attempt(false)`. If a label looks misspelt, asks whether to call `attempt(true)`. */
export async function withSpelling(page, attempt) {
  try {
    return await attempt(false);
  } catch (error) {
    const [text, advice] = error.message.split(" To add ");
    if (!(error.status === 409 && advice && page.session === state.session)) throw error;
    return (await ask({ title: `Add a new label to ${page.model}?`, text, confirm: "Add it as a new label" })) && attempt(true);
  }
}
