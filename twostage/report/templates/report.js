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
  let details = document.getElementById(hash.slice(1));
  while ((details = details?.closest("details:not([open])"))) details.open = true;
}

// A browser takes what lies under a table's pinned column to be in view.
function reveal(target) {
  const region = target.closest(".scroll");
  const cell = target.closest("th, td");
  if (region && cell?.cellIndex) {
    region.style.scrollPaddingLeft = `${cell.parentElement.cells[0].offsetWidth + 4}px`;
    target.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sortBy(target.parentElement);
  if (target.matches("a")) unfold(target.hash);
});
document.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && reveal(target));
window.addEventListener("hashchange", () => unfold(location.hash));
unfold(location.hash);

// The style sheet unfolds these for print too, but only in browsers that know ::details-content.
let unfoldedToPrint = [];
window.addEventListener("beforeprint", () => {
  unfoldedToPrint = [...document.querySelectorAll("details.printed:not([open])")];
  for (const details of unfoldedToPrint) details.open = true;
});
window.addEventListener("afterprint", () => {
  for (const details of unfoldedToPrint) details.open = false;
});
