// Sorting is the library's. This adds filters, downloads, the scrolling hint and printing.
for (const section of document.querySelectorAll(".table:has(output)")) {
  const table = section.querySelector("table");
  const selects = [...section.querySelectorAll("select")];
  const more = section.querySelector(".more");
  const firstRows = Number(section.dataset.rows ?? Infinity);
  let limit = firstRows;

  // Thousands of rows would slow the opening, so they stay text until the reader wants them.
  const waiting = () => table.querySelector("script");
  const loadRows = () => {
    if (waiting()) waiting().outerHTML = waiting().text;
  };
  const matches = (row, select) => {
    const text = row.cells[select.dataset.column].textContent;
    return ("listed" in select.dataset ? text.split(", ") : [text]).includes(select.value);
  };
  const show = () => {
    const chosen = selects.filter((select) => select.value);
    if (chosen.length || limit > firstRows) loadRows();
    let count = 0;
    for (const row of table.querySelectorAll("tbody tr")) {
      row.hidden = !chosen.every((select) => matches(row, select)) || ++count > limit;
    }
    count += Number(waiting()?.dataset.count ?? 0);
    const counts = [Math.min(count, limit), count].map((each) => each.toLocaleString("en"));
    section.querySelector("output").textContent = `${counts.join(" of ")} rows`;
    more.hidden = count <= limit;
  };

  section.addEventListener("change", () => {
    limit = firstRows;
    show();
  });
  more.addEventListener("click", () => {
    limit *= 4;
    show();
  });
  table.addEventListener("sort-start", loadRows);
  table.addEventListener("sort-end", show);
  // After Back, the browser refills the choices without a change event.
  addEventListener("pageshow", () => setTimeout(show));
  show();
}

for (const button of document.querySelectorAll("[data-file]")) {
  button.addEventListener("click", () => {
    const content =
      button.dataset.content ?? button.closest("figure").querySelector("img").src.split(",")[1];
    const bytes = Uint8Array.from(atob(content), (sign) => sign.charCodeAt(0));
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([bytes]));
    link.download = button.dataset.file;
    link.click();
  });
}

const hints = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const box = target.closest(".scrolls");
    const fits = box.scrollWidth <= box.clientWidth + 1;
    requestAnimationFrame(() => (box.previousElementSibling.hidden = fits));
  }
});
for (const each of document.querySelectorAll(".scrolls, table")) hints.observe(each);

addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll("details:not([open])")];
  const unfold = (isOpen) => folded.forEach((each) => (each.open = isOpen));
  unfold(true);
  addEventListener("afterprint", () => unfold(false), { once: true });
});
