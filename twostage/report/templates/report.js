"use strict";

function sortBy(header) {
  const table = header.closest("table");
  const numeric = header.classList.contains("number");
  const order = header.getAttribute("aria-sort");
  const descending = order ? order === "ascending" : numeric && header.textContent !== "Rank";
  const cell = (row) => row.cells[header.cellIndex];
  const missing = (row) => numeric && cell(row).dataset.value === undefined;
  const compare = (a, b) =>
    numeric ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  const rows = [...table.tBodies[0].rows];
  rows.sort((a, b) => missing(a) - missing(b) || (descending ? -1 : 1) * compare(cell(a), cell(b)) || 0);
  table.tBodies[0].append(...rows);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sortBy(target.parentElement);
  if (target.matches("a")) unfold(target.hash);
});
if (location.hash) unfold(location.hash);
