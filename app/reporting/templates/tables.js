// Sort any table by a heading, download it as shown, and unfold it for printing.

// Text that starts with a number, such as "1,000 m" or "1e-05", sorts by that number.
function leadingNumber(text) {
  return parseFloat(text.replaceAll(",", ""));
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const texts = (...rows) => rows.map((row) => row.cells[heading.cellIndex].textContent);
  const order = (...rows) => {
    const [first, second] = texts(...rows);
    const [a, b] = [first, second].map(leadingNumber);
    return isNaN(a) - isNaN(b) || sign * (a - b || first.localeCompare(second, "en", { numeric: true }));
  };
  body.append(...[...body.rows].sort(order));
}

// As in the CSV files, an apostrophe keeps a spreadsheet from running text as a formula.
function csvField(cell) {
  const text = cell.textContent === "–" ? "" : cell.textContent;
  if (cell.matches("td.n")) return text.replaceAll(",", "");
  const safe = /^\s*[=+\-@]|^ *[\t\r\n]/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

function download(table, name) {
  const lines = [...table.rows].map((row) => `${[...row.cells].map(csvField).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  element("a", { href, download: `${name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.csv` }).click();
}

for (const box of document.querySelectorAll(".table")) {
  for (const heading of box.querySelectorAll("th")) {
    heading.replaceChildren(element("button", { onclick: () => sortBy(heading) }, heading.textContent));
  }
  const onclick = () => download(box.querySelector("table"), box.dataset.name);
  box.append(element("button", { className: "download", onclick }, "Download as shown (CSV)"));
}

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
