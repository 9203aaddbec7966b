// The page is rendered in full by Go. This script sorts its tables, and opens
// the trials that the address names, as in #trials=0-4,9 or #trials=0-4,9&open=3.

const PAGE_SIZE = 100;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [root]
 * @returns {T}
 */
function find(selector, type, root = document) {
  const found = root.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page lacks ${selector}`);
  return found;
}

const dialog = find("dialog", HTMLDialogElement);
const sheet = find("#sheet", HTMLElement);
const filter = find("#filter", HTMLInputElement);
const place = find("#place", HTMLElement);
const list = find("#trials", HTMLTemplateElement).content;
const listFrame = find(".scroll", HTMLElement, list);
const listBody = find("tbody", HTMLTableSectionElement, list);
const more = find("#more", HTMLButtonElement, list);
const allRows = [...listBody.rows];

/** The trials in the list, as the address spells them. */
let listed = "";
let shown = PAGE_SIZE;
/** @type {HTMLTableRowElement[]} the listed rows that pass the filter, in the order on screen */
let matching = [];

/**
 * Sorts by a column, or reverses it. Unknown figures stay last.
 * @param {HTMLTableCellElement} heading
 */
function sortBy(heading) {
  const table = heading.closest("table");
  if (!table) return;
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of table.querySelectorAll("th")) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = find("tbody", HTMLTableSectionElement, table);
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, text: cell?.textContent ?? "", value: Number(cell?.dataset.value) };
  });
  const words = new Intl.Collator("en", { numeric: true });
  keyed.sort(
    (a, b) =>
      Number(Number.isNaN(a.value)) - Number(Number.isNaN(b.value)) ||
      sign * (Number.isNaN(a.value) ? words.compare(a.text, b.text) : a.value - b.value),
  );
  for (const { row } of keyed) body.append(row);
  if (body === listBody) narrowList();
}

function narrowList() {
  const words = filter.value.toLowerCase().split(/\s+/);
  matching = [...listBody.rows].filter((row) => {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const visible = new Set(matching.slice(0, shown));
  for (const row of listBody.rows) row.hidden = !visible.has(row);
  more.hidden = matching.length <= shown;
  place.textContent = `${matching.length} of ${listBody.rows.length} trials`;
}

/** @param {string} spans such as 0-4,9 */
function fillList(spans) {
  listed = spans;
  shown = PAGE_SIZE;
  filter.value = "";
  for (const heading of listFrame.querySelectorAll("th")) heading.ariaSort = null;
  listBody.replaceChildren();
  for (const span of spans.split(",")) {
    const [first = 0, last = first] = span.split("-").map(Number);
    for (const row of allRows.slice(first, last + 1)) listBody.append(row);
  }
}

/**
 * @param {string} id
 * @returns {Promise<string>}
 */
function unpack(id) {
  const packed = atob(find(`#${id}`, HTMLScriptElement).text);
  const bytes = new Blob([Uint8Array.from(packed, (c) => c.charCodeAt(0))]);
  return new Response(bytes.stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

/** @param {HTMLTableRowElement} row */
const addressOf = (row) => `#trials=${listed}&open=${allRows.indexOf(row)}`;

/** @param {HTMLTableRowElement} row */
async function showTrial(row) {
  const address = location.hash;
  const view = document.createElement("template");
  view.innerHTML = await unpack(`trial-${allRows.indexOf(row)}`);
  for (const text of view.content.querySelectorAll("[data-text]")) {
    text.textContent = await unpack(text.getAttribute("data-text") ?? "");
  }
  if (location.hash !== address) return;
  sheet.replaceChildren(view.content);
  const at = matching.indexOf(row);
  place.textContent = `${at + 1} of ${matching.length}`;
  find("#back", HTMLAnchorElement).href = `#trials=${listed}`;
  for (const [selector, step] of /** @type {const} */ ([["#previous", -1], ["#next", 1]])) {
    find(selector, HTMLAnchorElement).href = addressOf(matching.at((at + step) % matching.length) ?? row);
  }
}

async function follow() {
  const address = new URLSearchParams(location.hash.slice(1));
  const spans = address.get("trials");
  if (!spans) return dialog.close();
  if (spans !== listed) fillList(spans);
  narrowList();
  const single = listBody.rows.length === 1;
  const row = single ? listBody.rows[0] : allRows[Number(address.get("open") ?? -1)];
  dialog.className = single ? "single" : row ? "stepping" : "listing";
  if (row) await showTrial(row);
  else sheet.replaceChildren(listFrame, more);
  if (!location.hash) return;
  if (!dialog.open) dialog.showModal();
  if (!document.activeElement?.matches(".stepping #previous, .stepping #next")) sheet.focus();
  sheet.scrollTop = 0;
}

/** @param {string} id */
function jumpTo(id) {
  const target = find(`#${id}`, HTMLElement, sheet);
  if (target instanceof HTMLDetailsElement) target.open = true;
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  const heading = event.target.closest("th button")?.parentElement;
  const jump = event.target.closest("[data-jump]")?.getAttribute("data-jump");
  const row = event.target.closest("tr");
  if (heading instanceof HTMLTableCellElement) sortBy(heading);
  else if (jump) jumpTo(jump);
  else if (event.target === dialog || event.target.id === "close") dialog.close();
  else if (row?.parentElement === listBody) {
    event.preventDefault();
    location.hash = addressOf(row);
  }
});
more.addEventListener("click", () => {
  const first = matching[shown];
  shown += PAGE_SIZE;
  narrowList();
  first?.querySelector("a")?.focus();
});
filter.addEventListener("input", narrowList);
dialog.addEventListener("close", () => {
  if (dialog.open) return;
  listed = "";
  if (location.hash.startsWith("#trials=")) history.pushState(null, "", location.href.split("#")[0]);
});
addEventListener("hashchange", follow);
await follow();
