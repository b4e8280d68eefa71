// Sorts and searches the list of students. Only the first rows are laid out, until asked.
(() => {
  const section = document.getElementById("students");
  if (!section) return;
  const FIRST_ROWS = 200;
  const FIRST_SCORE_COLUMN = 3;
  const body = section.querySelector("tbody");
  const search = section.querySelector("input");
  const showAll = section.querySelector(".tools button");
  const headers = [...section.querySelectorAll("thead th")];
  const fold = (words) => words.normalize("NFC").toLowerCase();
  const read = (row) => {
    const cells = [...row.cells].map((cell) => cell.textContent);
    return { row, cells, words: fold(cells.slice(0, FIRST_SCORE_COLUMN).join(" ")) };
  };
  let students = [...body.rows].map(read);
  let order = () => 0;
  let limit = FIRST_ROWS;

  function show() {
    const terms = fold(search.value).split(/\s+/);
    const found = students.filter(({ words }) => terms.every((term) => words.includes(term)));
    const shown = found.slice(0, limit);
    body.replaceChildren(...shown.map(({ row }) => row));
    section.querySelector("output").textContent = `${shown.length} / ${students.length}`;
    showAll.hidden = shown.length === found.length;
  }

  function sortBy(header, column) {
    const ascending = header.getAttribute("aria-sort") !== "ascending";
    headers.forEach((each) => each.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    const score = (cell) => (Number.isNaN(parseFloat(cell)) ? -1 : parseFloat(cell));
    const compare =
      column < FIRST_SCORE_COLUMN
        ? new Intl.Collator(document.documentElement.lang || undefined, { numeric: true }).compare
        : (a, b) => score(a) - score(b);
    order = (a, b) => compare(a.cells[column], b.cells[column]) * (ascending ? 1 : -1);
    students.sort(order);
    show();
  }

  function showEveryone() {
    limit = Infinity;
    show();
  }

  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.type = "button";
    button.append(...header.childNodes);
    button.addEventListener("click", () => sortBy(header, column));
    header.append(button);
  });
  // The service sends new rows as results arrive.
  section.addEventListener("rows", ({ detail }) => {
    students = detail.map(read).sort(order);
    show();
  });
  search.addEventListener("input", show);
  showAll.addEventListener("click", showEveryone);
  addEventListener("beforeprint", showEveryone);
  section.querySelector(".tools").hidden = false;
  show();
})();
