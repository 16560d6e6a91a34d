// Labelling the review queue, by keyboard or by touch.

import { act, actionButton, ask, isPending, withSpelling } from "./actions.js";
import { load, reload, send } from "./api.js";
import { h } from "./preact.js";
import { changing, draw } from "./state.js";
import { submit } from "./tasks.js";
import { bar, button, card, count, field, form, labelList, loaded, muted, note, percent, row, span } from "./ui.js";

const DISMISSED = Symbol("dismissed");
const AHEAD = 3;
const SENDING = "Send the review";

export function reviewScreen(context) {
  const { page } = context;
  // The list never changes by itself while it shows a picture: a key press is meant for that one.
  const queue = load(page, "review", { every: page.review.items?.length ? Infinity : 5000, onData: (data) => take(page, data) });
  return [
    card("review", "Review", loaded(queue, "The queue", ({ size, items }) => {
      if (!size) return muted("The queue is off. Once it is on, the server keeps the pictures that the model is least sure of, for you to label.");
      return items.length ? labelling(context, queue) : muted("The queue is empty. It fills as images are classified.");
    })),
    context.mayChange && queue.data && sizing(page, queue),
  ];
}

/** Loads the queue anew, unless labelling has begun. */
export function openReview(page) {
  if (page.review.items && !page.review.decided.size) reload(load(page, "review", { every: Infinity, onData: (data) => take(page, data) }));
}

function take(page, { items }) {
  const { review } = page;
  const ids = new Set(items.map((item) => item.id));
  const gone = [...review.decided.keys()].filter((id) => !ids.has(id));
  for (const id of gone) review.decided.delete(id);
  const at = items.findIndex((item) => !review.decided.has(item.id));
  Object.assign(review, { items, at: at < 0 ? items.length : at, gone: gone.length });
}

function labelling(context, queue) {
  const { page, mayChange, active, versions } = context;
  const { review } = page;
  const { items, at, decided } = review;
  const [picture] = items.slice(at, at + 1 + AHEAD).map(({ id }) => load(page, `review/${id}/image`, { every: Infinity }));
  const item = items[at];
  const choices = item ? [...new Set([item.proposed ?? item.label, ...item.top.map((x) => x.label)])].slice(0, 5) : [];
  const labelled = [...decided.values()].filter((value) => value !== DISMISSED).length;
  const isSending = isPending(page, SENDING);
  const focus = (selector) => document.querySelector(selector)?.focus();

  const move = (step) => Object.assign(review, { at: Math.min(Math.max(at + step, 0), items.length), typed: "" });
  function decide(value) {
    if (!value || !picture?.data || isSending) return; // Nobody labels a picture unseen.
    decided.set(item.id, value);
    move(1);
    focus("#stage");
  }
  function undo() {
    if (isSending || !at) return;
    decided.delete(items[at - 1].id);
    move(-1);
  }
  async function sendAll() {
    if (!decided.size) throw new Error("Label or dismiss an image first.");
    const labels = Object.fromEntries([...decided].filter(([, value]) => value !== DISMISSED));
    const dismiss = [...decided.keys()].filter((id) => !(id in labels));
    const sending = (isNew) => submit(page, "review", { labels, dismiss, new_label: isNew }, `Review of ${count(decided.size, "image")}`, () => decided.clear());
    await withSpelling(page, sending).finally(() => reload(queue));
  }
  function onKeyDown(event) {
    const { key, target, ctrlKey, metaKey, altKey, repeat, isComposing } = event;
    const isTyping = target.tagName === "INPUT";
    const typing = { Enter: () => decide(review.typed?.trim()), Escape: () => focus("#stage") };
    const anywhere = {
      ...Object.fromEntries(choices.map((label, n) => [n + 1, () => decide(label)])),
      x: () => decide(DISMISSED), "/": () => focus("#other"), Backspace: undo, ArrowLeft: () => move(-1), ArrowRight: () => move(1),
      ...(target.id === "stage" && { Enter: () => decide(choices[0]) }),
    };
    const action = ctrlKey || metaKey ? key === "Enter" && (() => decided.size && act(page, SENDING, sendAll)) : (isTyping ? typing : anywhere)[key];
    if (!action || altKey || isComposing) return;
    event.preventDefault();
    if (!repeat) action();
    draw();
  }

  const sendText = !labelled ? "Send" : mayChange ? `Teach ${count(labelled, "image")} to v${active}` : `Propose ${count(labelled, "label")}`;
  return h("div", { id: "stage", class: "stack", tabindex: 0, role: "group", "aria-label": "Labelling by keyboard", onKeyDown, ref: focusOnce },
    row(h("b", { class: "grow", role: "status" },
      `${item ? `Image ${at + 1} of ${items.length}` : "The end of the queue"} · ${labelled} labelled, ${decided.size - labelled} dismissed`),
      button("Reload", () => reload(queue), { class: "small" }),
      actionButton(page, SENDING, sendAll, { text: sendText, class: "primary", "aria-disabled": isSending || !decided.size })),
    bar(at / items.length),
    review.gone > 0 && note("warn", `${count(review.gone, "image")} that you had decided on left the queue meanwhile. The rest can be sent.`),
    item && h("div", { class: "reviewed" },
      h("div", { class: "large", "data-id": item.id }, loaded(picture, "The picture", (src) => h("img", { key: src, src, alt: "The image to label" }))),
      h("div", { class: "stack tight" },
        row(item.unknown && span("tag warn", "like nothing taught"),
          item.proposed && span("tag accent", `proposed${item.proposed_by ? ` by ${item.proposed_by}` : ""}`),
          decided.has(item.id) && span("tag good", decided.get(item.id) === DISMISSED ? "dismissed" : `labelled ${decided.get(item.id)}`)),
        choices.map((label, n) =>
          h("button", { key: n, type: "button", class: "choice", onClick: changing(() => decide(label)) },
            h("kbd", {}, n + 1), span("grow", label), span("muted number", percent(item.top.find((x) => x.label === label)?.confidence)))),
        h("label", { class: "choice" }, h("kbd", {}, "/"), h("input", {
          id: "other", class: "grow", list: "labels", placeholder: "Another label, then Enter", "aria-label": "Another label", autocomplete: "off",
          value: review.typed ?? "", onInput: ({ target }) => (review.typed = target.value),
        })),
        h("button", { type: "button", class: "choice", onClick: changing(() => decide(DISMISSED)) }, h("kbd", {}, "X"), "Dismiss: not worth teaching"))),
    row(button("Undo", undo, { class: "small", "aria-disabled": !at }), button("Skip", () => move(1), { class: "small", "aria-disabled": !item }),
      span("muted keys", "Enter takes the first label. ← and → move, Backspace undoes, and Ctrl+Enter sends.")),
    !mayChange && muted("Your labels make a version that is held until a key with the right to change activates it."),
    labelList(versions.find((v) => v.version === active)?.labels ?? []));
}

// Preact calls it once for each element, since the function stays the same.
const focusOnce = (element) => element && queueMicrotask(() => document.activeElement.closest("nav, #review") && element.focus({ preventScroll: true }));

function sizing(page, queue) {
  const { size, items } = queue.data;
  async function save() {
    const wanted = Number(page.fields.size ?? (size || 500));
    const text = `The queue of ${page.model} then deletes ${count(items.length - wanted, "picture")}.`;
    if (wanted < items.length && !(await ask({ title: "Shrink the queue?", text, confirm: "Delete them" }))) return;
    await send(page, "PATCH", "settings", { review_queue: wanted });
    delete page.fields.size;
    await reload(queue);
  }
  return card("sizing", null,
    form(() => act(page, "Set the queue's size", save),
      field(page, "size", "Pictures to keep. 0 turns the queue off", { type: "number", min: 0, max: 5000, required: true, initial: size || 500 }),
      h("button", { class: size ? "" : "primary" }, size ? "Save" : "Turn the queue on")));
}
