// Teaching labelled images, and importing a version.

import { actionButton } from "./actions.js";
import { dropZone } from "./files.js";
import { h } from "./preact.js";
import { changing } from "./state.js";
import { submit } from "./tasks.js";
import { button, card, checkbox, muted, row, span } from "./ui.js";
import { upload } from "./upload.js";

export function teachScreen({ page, active, versions, mayEdit }) {
  const options = { activate: page.fields.activate ?? true, replace: Boolean(mayEdit && page.fields.replace) };
  const extras = [checkbox(page, "activate", "Go live when learnt", true), mayEdit && checkbox(page, "replace", "Replace these labels' earlier images")];
  return [
    !versions.length && welcome(),
    card("teach", ["Teach", active && span("muted", `builds on v${active}`)], upload(page, "tasks", { verb: "Teach", options, extras })),
    importing(page),
  ];
}

const welcome = () =>
  card("welcome", "Teach this model its first labels",
    h("ol", {},
      h("li", {}, h("b", {}, "Sort some images into folders,"), " one for each label. Five a label will do to start."),
      h("li", {}, h("b", {}, "Drop the folders under Teach."), " The server keeps no copy once they are learnt."),
      h("li", {}, h("b", {}, "Classify, correct and add labels"), " at any time. Each change can be rolled back.")),
    muted("No images at hand? Start the server with ", h("code", {}, "coen serve --demo"), "."));

function importing(page) {
  const { drafts } = page;
  const draft = drafts.imports;
  const discard = () => drafts.imports === draft && delete drafts.imports;
  const importButton = (name, activate) =>
    actionButton(page, name, () => submit(page, `imports?activate=${activate}`, draft.file, `Import ${draft.path}`, discard), { key: "import", class: "small" });
  return card("import", "Import a version",
    dropZone("import-drop", "Drop an exported .coen file here. It becomes this model's next version, whole.",
      { "Choose an export": {} }, changing(([file]) => (drafts.imports = file))),
    draft && row(h("b", { class: "grow" }, draft.path),
      [importButton("Import and go live", true)], [importButton("Import and hold", false)], button("Discard", discard, { class: "small" })));
}
