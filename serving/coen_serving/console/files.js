// Files: from dropped ones and folders to one upload, and from a blob to a download.

import { h } from "./preact.js";

/** Calls `take` with `{path, file}` for what is dropped or picked, and for its hidden images. */
export function dropZone(id, text, pickers, take) {
  const hover = (event) => {
    event.preventDefault();
    event.currentTarget.classList.toggle("over", event.type === "dragover");
  };
  async function onDrop(event) {
    hover(event);
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = items.map((item) => walk(item.webkitGetAsEntry()) ?? picked(item.getAsFile()));
    take(...sorted((await Promise.all(found)).flat()));
  }
  function onChange({ target }) {
    if (target.files.length) take(...sorted([...target.files].map(picked)));
    target.value = "";
  }
  return h("div", { id, class: "drop", onDragOver: hover, onDragLeave: hover, onDrop },
    h("p", {}, text),
    Object.entries(pickers).map(([name, attributes]) => [
      h("button", { type: "button", onClick: ({ target }) => target.nextSibling.click() }, name),
      h("input", { type: "file", hidden: true, onChange, ...attributes }),
    ]));
}

export function download(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const picked = (file) => ({ path: file.webkitRelativePath || file.name, file });
const promised = (call) => new Promise(call);

/** Of hidden files, only the names of images are kept, for the report to list. */
function sorted(files) {
  const isHidden = ({ path }) => /(^|\/)\.(?!\d)/.test(path);
  const hiddenImages = files.filter((x) => isHidden(x) && x.file.type.startsWith("image/"));
  return [files.filter((x) => !isHidden(x)), hiddenImages.map(({ path }) => ({ path, file: new Blob() }))];
}

function walk(entry) {
  if (entry?.isDirectory) return walkFolder(entry.createReader());
  return entry && promised(entry.file.bind(entry)).then((file) => [{ path: entry.fullPath.slice(1), file }]);
}

async function walkFolder(reader) {
  // A reader gives some entries at a time, and none at the end.
  const entries = await promised(reader.readEntries.bind(reader));
  return entries.length ? (await Promise.all([...entries.map(walk), walkFolder(reader)])).flat() : [];
}

const BLOCK = 512;
const utf8 = new TextEncoder();

/** A tar that only refers to the files, so the browser streams it. */
export function tar(files) {
  const member = (type, blob) => [header(type, blob.size), blob, new Uint8Array(-blob.size & (BLOCK - 1))];
  // GNU's "L" member gives the next one a name of any length.
  const members = files.map(({ path, file }) => [member("L", new Blob([path, "\0"])), member("0", file)]);
  return new Blob([...members.flat(2), new Uint8Array(2 * BLOCK)]);
}

function header(type, size) {
  const block = new Uint8Array(BLOCK);
  const write = (offset, text) => block.set(utf8.encode(text), offset);
  write(0, "file");
  write(124, size.toString(8).padStart(11, "0"));
  write(148, " ".repeat(8) + type);
  write(257, "ustar  ");
  write(148, `${block.reduce((sum, byte) => sum + byte).toString(8).padStart(6, "0")}\0`);
  return block;
}
