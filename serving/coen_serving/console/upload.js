// Labelled images on their way to the server: a dry run shows how they are read, and then they go.

import { actionButton } from "./actions.js";
import { send } from "./api.js";
import { dropZone, tar } from "./files.js";
import { h } from "./preact.js";
import { draw } from "./state.js";
import { submit } from "./tasks.js";
import { button, count, field, muted, row, some, span, table } from "./ui.js";

const READING = ["level", "labels_file", "file_column", "label_column", "split_column", "encoding"];

/** `verb` names the sending, and `options` go with it. `extras` are drawn beside its button. */
export function upload(page, route, { verb, options = {}, extras = [] }) {
  const draft = page.drafts[route];
  const nameOf = (option) => `${route} ${option}`;

  async function read({ title, body }) {
    const given = READING.map((option) => [option, page.fields[nameOf(option)]]).filter(([, value]) => value);
    // An answer is kept with its own draft, so a late one cannot describe other files.
    const own = (page.drafts[route] = { title, body, reading: Object.fromEntries(given) });
    draw();
    try {
      own.result = await send(page, "POST", `${route}?${new URLSearchParams({ ...own.reading, dry_run: true })}`, body);
    } catch (error) {
      own.error = error.message;
      page.fields[nameOf("open")] ||= error.message.includes("--");
    }
    draw();
  }
  function take(files, hidden) {
    const isArchive = files.length === 1 && !files[0].path.includes("/");
    read(isArchive ? { title: files[0].path, body: files[0].file } : { title: count(files.length, "file"), body: tar([...files, ...hidden]) });
  }
  const discard = () => page.drafts[route] === draft && delete page.drafts[route];
  // The upload alone is waited for, so that the next can follow while this one is learnt.
  const sendDraft = () => new Promise((resolve, reject) => {
    const query = new URLSearchParams({ ...draft.reading, ...options });
    submit(page, `${route}?${query}`, draft.body, draft.title, () => resolve(discard())).catch(reject);
  });

  return [
    dropZone(`${route}-drop`, "Drop folders here, one for each label, or an archive",
      { "Choose a folder": { webkitdirectory: true }, "Choose an archive": {} }, take),
    h("details", { open: page.fields[nameOf("open")], onToggle: ({ target }) => (page.fields[nameOf("open")] = target.open) },
      h("summary", { class: "muted" }, "If it can be read in several ways"),
      h("div", { class: "options", onChange: () => draft && read(draft) },
        READING.map((option) => field(page, nameOf(option), `--${option.replace("_", "-")}`, { type: option === "level" ? "number" : "text" })))),
    draft && h("div", { class: "draft stack", tabindex: -1 },
      row(h("b", {}, draft.title), span("tag", draft.result ? "not sent yet" : draft.error ? "refused" : "reading…"), span("grow"),
        draft.error && button("Read again", () => read(draft), { class: "small" }),
        button("Discard", discard, { key: "discard", class: "small" })),
      draft.error && h("p", { class: "note bad", role: "alert" }, draft.error),
      draft.result && [
        reading(draft.result),
        row(actionButton(page, `${verb} ${count(draft.result.images, "image")}`, sendDraft, { key: `send ${route}`, class: "primary" }), ...extras),
      ]),
  ];
}

function reading({ notes, labels, examples, new_labels, skipped }) {
  const added = new Set(new_labels);
  return [
    notes.map((text) => muted(text)),
    table("Labels found", ["Label", "Images", "Such as"],
      Object.entries(labels).map(([label, n]) => [[label, " ", added.has(label) && span("tag accent", "new")], n, examples[label]])),
    skipped.length > 0 && muted(`Skipped ${some(skipped.map(({ name, reason }) => `${name} (${reason})`), 5)}`),
  ];
}
