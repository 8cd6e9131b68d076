// Only the rows on view are elements, so tens of thousands of candidates sort at once.
for (const section of document.querySelectorAll(".listing")) {
  const { columns } = JSON.parse(section.querySelector("script").textContent);
  const order = columns[0].values.map((_, row) => row);
  const filter = section.querySelector("input");
  const more = section.querySelector(".more");
  const compareText = new Intl.Collator("en", { numeric: true }).compare;
  const FIRST_ROWS = 25;
  let limit = FIRST_ROWS;

  const isText = (column) => column.digits === null;
  const textOf = (column, row) =>
    isText(column) ? column.values[row] : column.values[row]?.toFixed(column.digits) ?? "-";

  const show = () => {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const texts = columns.filter(isText);
    const rows = order.filter((row) =>
      words.every((word) => texts.some((column) => column.values[row].toLowerCase().includes(word))),
    );
    const body = section.querySelector("tbody");
    body.replaceChildren();
    for (const row of rows.slice(0, limit)) {
      const line = body.insertRow();
      for (const column of columns) {
        const cell = line.insertCell();
        cell.textContent = textOf(column, row);
        cell.className = isText(column) ? "l" : "r";
      }
    }
    const counts = [body.rows.length, rows.length].map((count) => count.toLocaleString("en"));
    section.querySelector("output").textContent = counts.join(" of ");
    more.hidden = rows.length <= limit;
  };

  const sortBy = (column, heading) => {
    const was = heading.getAttribute("aria-sort");
    const ascending = was ? was === "descending" : isText(column);
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    const isBlank = (value) => value === null || value === "";
    order.sort((one, other) => {
      const [a, b] = [column.values[one], column.values[other]];
      if (isBlank(a) || isBlank(b)) return isBlank(a) - isBlank(b);
      return (ascending ? 1 : -1) * (isText(column) ? compareText(a, b) : a - b);
    });
    show();
  };

  for (const column of columns) {
    const heading = section.querySelector("thead tr").appendChild(document.createElement("th"));
    heading.scope = "col";
    heading.className = isText(column) ? "l" : "r";
    const button = heading.appendChild(document.createElement("button"));
    button.textContent = column.title;
    button.addEventListener("click", () => sortBy(column, heading));
  }
  filter.addEventListener("input", () => {
    limit = FIRST_ROWS;
    show();
  });
  more.addEventListener("click", () => {
    limit *= 4;
    show();
  });
  show();
}
