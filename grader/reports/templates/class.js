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
  const box = section.querySelector(".scroll");
  // Unicode splits most accents from their letters, but not these.
  const PLAIN = { đ: "d", ð: "d", ı: "i", ł: "l", ø: "o", æ: "ae", œ: "oe", ß: "ss", "’": "'" };
  const fold = (words) =>
    words
      .toLowerCase()
      .normalize("NFKD")
      .replace(/[\u0300-\u036f]/g, "")
      .replace(/[đðıłøæœß’]/g, (letter) => PLAIN[letter])
      .normalize("NFC");
  const read = (row) => {
    const cells = [...row.cells].map((cell) => cell.textContent);
    // A roster may have "김, 예시" for a name that is typed as "김예시".
    const inOneWord = cells[1].replace(/[\s,]/g, "");
    return { row, cells, words: fold([...cells.slice(0, FIRST_SCORE_COLUMN), inOneWord].join(" ")) };
  };
  let students = [...body.rows].map(read);
  let order = () => 0;
  let sorting = null;
  let limit = FIRST_ROWS;

  function show() {
    const terms = fold(search.value).split(/\s+/);
    const found = students.filter(({ words }) => terms.every((term) => words.includes(term)));
    const shown = found.slice(0, limit);
    body.replaceChildren(...shown.map(({ row }) => row));
    section.querySelector("output").textContent = `${shown.length} / ${students.length}`;
    showAll.hidden = shown.length === found.length;
  }

  function sortBy(column, ascending) {
    sorting = [column, ascending];
    headers.forEach((each) => each.removeAttribute("aria-sort"));
    headers[column].setAttribute("aria-sort", ascending ? "ascending" : "descending");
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
    const isAscending = () => header.getAttribute("aria-sort") === "ascending";
    button.addEventListener("click", () => sortBy(column, !isAscending()));
    header.append(button);
  });
  // The service sends new rows as results arrive.
  section.addEventListener("rows", ({ detail }) => {
    students = detail.map(read).sort(order);
    show();
  });
  search.addEventListener("input", show);
  showAll.addEventListener("click", showEveryone);
  addEventListener("beforeprint", () => {
    const closed = [...document.querySelectorAll("details:not([open])")];
    const setOpen = (open) => closed.forEach((details) => (details.open = open));
    setOpen(true);
    addEventListener("afterprint", () => setOpen(false), { once: true });
    showEveryone();
  });
  // Back returns to the list as it was left. A browser would only refill the box, and silently.
  search.autocomplete = "off";
  const remember = () =>
    history.replaceState({ words: search.value, sorting, limit, top: box.scrollTop }, "");
  ["click", "change"].forEach((event) => document.addEventListener(event, remember));
  const left = history.state ?? { words: "", limit, top: 0 };
  search.value = left.words;
  limit = left.limit;
  section.querySelector(".tools").hidden = false;
  if (left.sorting && headers[left.sorting[0]]) sortBy(...left.sorting);
  else show();
  box.scrollTop = left.top;
})();
