// Sorting is the library's. This adds filters, downloads, the scrolling hint and printing.
// Thousands of rows would slow the opening, so they stay text until the reader wants them.
const loadRows = (table) => {
  const waiting = table.querySelector("script");
  if (waiting) waiting.outerHTML = waiting.text;
};

const passes = (row, section) =>
  [...section.querySelectorAll("select")].every((select) => {
    const text = row.cells[select.dataset.column].textContent;
    const values = "listed" in select.dataset ? text.split(", ") : [text];
    return !select.value || values.includes(select.value);
  });

// The library sorts each group of rows by itself, so the groups are joined first.
document.addEventListener("sort-start", ({ target: table }) => {
  loadRows(table);
  const [first, ...others] = table.tBodies;
  for (const group of others) {
    first.append(...group.rows);
    group.remove();
  }
});

for (const section of document.querySelectorAll(".table:has(output)")) {
  const table = section.querySelector("table");
  const selects = [...section.querySelectorAll("select")];
  const more = section.querySelector(".more");
  const firstRows = Number(section.dataset.rows ?? Infinity);
  let limit = firstRows;

  const show = () => {
    if (selects.some((select) => select.value) || limit > firstRows) loadRows(table);
    let count = 0;
    for (const row of table.querySelectorAll("tbody tr")) {
      row.hidden = !passes(row, section) || ++count > limit;
    }
    count += Number(table.querySelector("script")?.dataset.count ?? 0);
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
  table.addEventListener("sort-end", show);
  // After Back, the browser refills the choices without a change event.
  addEventListener("pageshow", () => setTimeout(show));
  show();
}

const decoded = (base64) => Uint8Array.from(atob(base64), (sign) => sign.charCodeAt(0));

// The file has a line for each row, in the first order. It gets the filter and the order on screen.
const asShown = (button) => {
  const section = button.closest(".table");
  const table = section.querySelector("table");
  loadRows(table);
  const shown = [...table.querySelectorAll("tbody tr")].filter((row) => passes(row, section));
  const lines = new TextDecoder().decode(decoded(button.dataset.content)).split("\n");
  const isRow = (line) => (button.dataset.file.endsWith(".tex") ? line.endsWith("\\\\") : line);
  const heading = lines.find(isRow);
  const places = [...lines.keys()].filter((at) => isRow(lines[at]) && lines[at] !== heading);
  const isAsWritten = shown.length === places.length && shown.every((row, at) => row.dataset.at == at);
  if (isAsWritten) return lines.join("\n");
  const rows = shown.map((row) => lines[places[row.dataset.at]]);
  return [...lines.slice(0, places[0]), ...rows, ...lines.slice(places.at(-1) + 1)].join("\n");
};

const asPng = (image) => {
  const canvas = new OffscreenCanvas(3 * image.naturalWidth, 3 * image.naturalHeight);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
};

for (const button of document.querySelectorAll("[data-file]")) {
  button.addEventListener("click", async () => {
    const image = button.closest("figure")?.querySelector("img");
    let content = image ? decoded(image.src.split(",")[1]) : asShown(button);
    if (button.dataset.file.endsWith(".png")) content = await asPng(image);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([content]));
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
