const byText = new Intl.Collator("en", { numeric: true }).compare;

// A cell sorts by the first number in it, so an interval sorts by its low end.
function numberIn(text) {
  const found = text.replace(/,(?=\d)/g, "").match(/-?\d+(\.\d+)?(e[+-]?\d+)?/);
  return text === "best" ? 0 : found ? Number(found[0]) : NaN;
}

function sort(table, rows, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = rows.map((row) => {
    const text = row.cells[heading.cellIndex].textContent;
    return { row, text, number: heading.classList.contains("text") ? NaN : numberIn(text) };
  });
  // Cells without a number stay last, whichever way the others go.
  keyed.sort(
    (a, b) => isNaN(a.number) - isNaN(b.number) || sign * (isNaN(a.number) ? byText(a.text, b.text) : a.number - b.number),
  );
  for (const { row } of keyed) table.tBodies[0].append(row);
}

for (const table of document.querySelectorAll("table[data-sortable]")) {
  const rows = [...table.tBodies[0].rows];
  for (const heading of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sort(table, rows, heading));
    heading.append(button);
  }
}
