// Parts that the screens share. Strings only ever become text nodes, so a label cannot be markup.

import { reload } from "./api.js";
import { h } from "./preact.js";
import { changing } from "./state.js";

export const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const some = (items, most = 6) =>
  items.slice(0, most).join(", ") + (items.length > most ? ` and ${items.length - most} more` : "");
export const when = (time) =>
  new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

export const span = (kind, ...children) => h("span", { class: kind }, ...children);
export const muted = (...children) => h("p", { class: "muted" }, ...children);
export const note = (tone, ...children) => h("p", { class: `note ${tone}` }, ...children);
export const row = (...children) => h("div", { class: "row" }, ...children);
export const bar = (share) => h("div", { class: "bar" }, h("div", { style: { width: `${100 * share}%` } }));
export const figure = (value, caption) => h("div", {}, h("b", {}, value), span("muted", caption));
export const figures = (...children) => h("div", { class: "figures" }, ...children);
export const button = (text, change, attributes) => h("button", { type: "button", onClick: changing(change), ...attributes }, text);

export const card = (id, title, ...children) =>
  h("section", { id, key: id, class: "card stack", tabindex: -1 }, title && h("h2", {}, title), ...children);

export const table = (name, headings, rows) =>
  h("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": name },
    h("table", {},
      h("thead", {}, h("tr", {}, headings.map((heading) => h("th", {}, heading)))),
      h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)))))));

export function points(change) {
  if (change == null) return null;
  const tone = Math.abs(change) < 0.0005 ? "muted" : change > 0 ? "good" : "bad";
  return span(`number ${tone}`, `${change > 0 ? "+" : ""}${(100 * change).toFixed(1)}`);
}

/** Draws a resource's data, and says so if it is not there or may be out of date. */
export function loaded(own, what, view) {
  const problem = own.data ? `${what} may be out of date.` : `${what} could not be loaded.`;
  return [
    own.error && h("div", { class: "note bad row", role: "alert" },
      span("grow", `${problem} ${own.error.message}`), button("Try again", () => reload(own), { class: "small" })),
    own.data ? view(own.data) : !own.error && muted("Loading…"),
  ];
}

/** An input whose value is `page.fields[name]`, or else `initial`. */
export function field(page, name, label, { initial = "", ...attributes } = {}) {
  const onInput = changing(({ target }) => (page.fields[name] = target.value));
  return h("label", { class: "field" }, label, h("input", { value: page.fields[name] ?? initial, onInput, ...attributes }));
}

export function checkbox(page, name, label, initial = false) {
  const onChange = changing(({ target }) => (page.fields[name] = target.checked));
  return h("label", { class: "muted" }, h("input", { type: "checkbox", checked: page.fields[name] ?? initial, onChange }), " ", label);
}

/** `options` are pairs of a value and its text. */
export const select = (label, value, options, choose) =>
  h("select", { "aria-label": label, value, onChange: changing(({ target }) => choose(target.value)) },
    options.map(([key, text]) => h("option", { key, value: key }, text)));

export const form = (onSubmit, ...children) =>
  h("form", { class: "row end", onSubmit: (event) => (event.preventDefault(), onSubmit()) }, ...children);

export const labelList = (labels) => h("datalist", { id: "labels" }, labels.map((value) => h("option", { value })));
