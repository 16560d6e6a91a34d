// Answers as a CSV, like that of `coen classify --csv`.

const MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*";
// What a spreadsheet would run or rewrite. A test holds it to the rule in coen/spreadsheet.py.
const CHANGED = new RegExp(
  String.raw`^'*(\s*[-=+@].*|[\t\r].*|true|false|(?!(0|[1-9]\d{0,10})$)[$€£(]?[.,]?\d[-+\d.,/:%e )]*([ap]m)?`
    + String.raw`|${MONTH}[-/ ]?\d+|\d+[-/ ]?${MONTH}[-/ \d]*)$`,
  "is",
);

export function csv(rows) {
  const text = (value = "") => `"${CHANGED.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
  const lines = rows.map(({ path, version, result }) => {
    const { label, confidence, unknown, familiarity, accept, id, error } = result ?? { error: "Not answered." };
    return [text(path), text(label), confidence, unknown, familiarity, accept, version, text(error), id].join();
  });
  const headings = "file,label,confidence,unknown,familiarity,accept,version,error,id";
  return new Blob([`\ufeff${[headings, ...lines].join("\r\n")}\r\n`], { type: "text/csv" });
}
