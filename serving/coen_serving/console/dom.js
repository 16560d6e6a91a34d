// Building the page. Strings only ever become text nodes, so a label cannot be markup.

export const $ = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return put(element, children);
}

export function put(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return parent;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const span = (kind, ...children) => h("span", { class: kind }, children);
export const note = (tone, ...children) => h("p", { class: `note ${tone}` }, children);
export const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const some = (items, most = 6) =>
  items.slice(0, most).join(", ") + (items.length > most ? ` and ${items.length - most} more` : "");
export const when = (time) =>
  new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

export function bar(share) {
  const filled = h("div");
  filled.style.width = `${100 * share}%`;
  return h("div", { class: "bar" }, filled);
}

export function table(headings, rows) {
  const head = h("tr", {}, headings.map((heading) => h("th", {}, heading)));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))));
  return h("div", { class: "scroll", tabindex: 0 }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** Wraps what a user sets off, so that its failure is shown. */
export const reporting = (action) => async (...values) => {
  $("alert").hidden = true;
  try {
    await action(...values);
  } catch (error) {
    $("alert").textContent = error.message;
    $("alert").hidden = false;
  }
};

/** A button that cannot be pressed again while its action runs. */
export function button(text, action, attributes = {}) {
  const onclick = async () => {
    element.disabled = true;
    await reporting(action)();
    element.disabled = false;
  };
  const element = h("button", { class: "small", onclick, ...attributes }, text);
  return element;
}

/** Resolves to what was typed, or to null. */
export function ask(question, hint, type = "text") {
  const [dialog, input] = [$("ask"), $("ask").querySelector("input")];
  put($("question"), question);
  put($("hint"), hint);
  Object.assign(input, { type, value: "" });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "ok" ? input.value.trim() : null);
  });
}
