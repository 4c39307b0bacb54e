// A batch's rows. Only those in view are in the document, and each is fetched once.

const ROW_HEIGHT = 32;
const SPARE_ROWS = 8;
const FIRST_ROWS = 100; // drawn before the rest are fetched
const MOST_RANGES = 200;
const hasCheck = (status) => (row) => row.checks?.some(([, each]) => each === status);
const ROW_FILTERS = {
  "": ["All rows", () => true],
  unverified: ["Unverified", hasCheck("unverified")],
  image: ["From an image", hasCheck("image")],
  failed: ["Failed", (row) => row.status && row.status !== "completed"],
  reused: ["Reused", (row) => row.reused_from],
  unended: ["Not ended", (row) => !row.status],
};
STATUSES.unended = ["Not ended", "idle", "○"];
const COLLATOR = new Intl.Collator(undefined, { numeric: true });
const isNested = (value) => value !== null && typeof value === "object";
const isRecord = (value) => isNested(value) && !Array.isArray(value);
const isNumeric = (value) => typeof value !== "object" && /^-?\d+(\.\d+)?(e[+-]?\d+)?$/.test(value);

/** Each single value within `value`, as [path, value], by the paths that sources have. */
function leavesOf(value, path) {
  if (!isNested(value)) return [[path, value]];
  return Object.entries(value).flatMap(([key, each]) =>
    leavesOf(each, path ? `${path}.${key}` : key),
  );
}

const inWords = (value) =>
  leavesOf(value ?? "", "")
    .map(([, leaf]) => leaf ?? "")
    .join(", ");

function cellText(value) {
  const isTable = Array.isArray(value) && value.some(isNested);
  return isTable ? count(value.length, "item") : inWords(value).slice(0, 300);
}

/** Without the long start that all of them share, so that a narrow column tells them apart. */
function shortNames(names) {
  let shared = names.length > 1 ? names[0] : "";
  for (const name of names) while (!name.startsWith(shared)) shared = shared.slice(0, -1);
  const cut = shared.search(/[^/ ]*$/);
  return names.map((name) => (cut > 6 && name.length > cut ? `…${name.slice(cut - 1)}` : name));
}

function itemName(text, isJson) {
  const asWritten = (_, value, read) => (typeof value === "number" && read?.source) || value;
  try {
    return isJson ? inWords(JSON.parse(text, asWritten)) : text;
  } catch {
    return text; // forgetting a number leaves what is no longer JSON
  }
}

/** Such as "0-99,104-104". Past MOST_RANGES, the last one takes in all the rest. */
function rangesOf(positions) {
  const ranges = [];
  for (const at of positions) {
    const last = ranges.at(-1);
    if (last && (last[1] === at - 1 || ranges.length === MOST_RANGES)) last[1] = at;
    else ranges.push([at, at]);
  }
  return ranges.map((range) => range.join("-")).join();
}

/** The item, then each field. An answer that is not an object has one column, whose path is "". */
function columnsOf(batch, rows) {
  const outputs = rows.map((row) => row.output ?? null).filter((output) => output !== null);
  const names = new Set([...batch.fields, ...outputs.filter(isRecord).flatMap(Object.keys)]);
  const field = (name) => ({
    name,
    path: name,
    of: ({ output }) => (isRecord(output) && Object.hasOwn(output, name) ? output[name] : null),
  });
  const whole = { name: "result", path: "", of: (row) => row.output ?? null };
  const fields = names.size > 0 && outputs.every(isRecord) ? [...names].map(field) : [whole];
  return [{ name: "Item", of: (row) => row.name }, ...fields].map((column, place) => {
    const values = rows.map(place ? column.of : (row) => row.shortName).filter((v) => v !== null);
    const lengths = values.map((value) => (isNested(value) ? cellText(value) : `${value}`).length);
    const longest = lengths.reduce((a, b) => Math.max(a, b), column.name.length + 1);
    const hasMarks = !place || rows.some((row) => row.checks && checkAt(row, column.path));
    const isNumber = place > 0 && values.length > 0 && values.every(isNumeric);
    return { ...column, isNumber, width: Math.min(longest, 26) + (hasMarks ? 7 : 3) };
  });
}

/** Numbers come before texts, and empty cells last, in either direction. */
function sortedRows(rows, column, direction) {
  const keyed = rows.map((row) => {
    const value = column.of(row);
    const number = isNumeric(value) ? +value : Array.isArray(value) ? value.length : null;
    const text = inWords(value);
    return { row, number, text, kind: number !== null ? 0 : text ? 1 : 2 };
  });
  const compare = (a, b) => (a.kind ? COLLATOR.compare(a.text, b.text) : a.number - b.number);
  keyed.sort((a, b) => a.kind - b.kind || direction * compare(a, b));
  return keyed.map(({ row }) => row);
}

/** The least certain check among the values at or within a path. */
function checkAt(row, path) {
  const within = (row.checks ?? []).filter(
    ([each]) => !path || each === path || each.startsWith(`${path}.`),
  );
  return ["unverified", "image"].find((status) => within.some(([, each]) => each === status));
}

function drawRow(row, place, columns, id) {
  const cell = (number, selector, ...children) =>
    h(
      `.cell${selector}`,
      { role: "gridcell", id: `${id}-${row.at}-${number}`, "aria-colindex": number + 1 },
      children,
    );
  const value = (column, number) => {
    const check = checkAt(row, column.path);
    const look = `${column.isNumber ? ".number" : ""}${check ? `.${check}` : ""}`;
    return cell(number + 1, look, check && checkMark(check), h("bdi", cellText(column.of(row))));
  };
  const item = [
    mark(row.status ?? "unended"),
    h("bdi", { title: row.name }, row.shortName.slice(0, 300)),
    row.reused_from &&
      h("span.quiet", { role: "img", "aria-label": "Reused", title: "Reused" }, "↻"),
  ];
  const hasFailed = row.status && row.status !== "completed" && row.output === null;
  return h(
    ".cells",
    { role: "row", "aria-rowindex": place + 2, style: { top: `${place * ROW_HEIGHT}px` } },
    cell(0, "", item),
    hasFailed
      ? cell(1, ".rest.problem", h("bdi", row.error ?? statusOf(row.status).name))
      : columns.slice(1).map(value),
  );
}

/** The grid's settings, which are kept in the address. A cell is "row.column". */
function gridState(key) {
  const names = ["find", "only", "sort", "cell"];
  const kept = viewState(Object.fromEntries(names.map((name) => [name + key, ""])));
  const property = (name) => ({
    get: () => kept[name + key],
    set: (to) => (kept[name + key] = to),
  });
  return Object.defineProperties({}, Object.fromEntries(names.map((n) => [n, property(n)])));
}

/** `key` tells the grids of one page apart in its address. */
async function rowGrid(id, batch, key = "", subject = "") {
  const names = batch.items.map((text) => itemName(text, batch.items_are_json));
  const all = shortNames(names).map((shortName, at) => ({ at, shortName, name: names[at] }));
  const state = gridState(key);
  let [columns, rows, loading] = [[], [], null];
  let [at, column] = state.cell ? state.cell.split(".").map(Number) : [null, 0];

  const search = h("input", {
    type: "search",
    placeholder: "Filter rows",
    "aria-label": "Filter rows",
    value: state.find,
    oninput: () => change({ find: search.value }),
  });
  const filter = h(
    "select",
    { "aria-label": "Rows to show", onchange: () => change({ only: filter.value }) },
    Object.keys(ROW_FILTERS).map((value) => Object.assign(h("option"), { value })),
  );
  filter.value = Object.hasOwn(ROW_FILTERS, state.only) ? state.only : "";
  const head = h(".cells.head", { role: "row", "aria-rowindex": 1 });
  const body = liveList(
    h(".body", { role: "rowgroup" }),
    ([row, place]) => drawRow(row, place, columns, id),
    ([row]) => row.at,
  );
  const table = h(
    ".grid",
    { role: "grid", tabindex: 0, "aria-label": "Rows", onscroll: draw, onkeydown, onclick },
    { onfocus: () => at === null && table.matches(":focus-visible") && choose(0, 0) },
    head,
    body,
  );
  const tally = h("span", { role: "status" });
  const keys = ["unverified", "image"].map((c) => h("span", checkMark(c), " ", CHECKS[c].name));
  const panel = cellPanel(id, batch, () => (show(false), table.focus()));
  const element = h(
    "section.row-grid",
    h(".toolbar", h("h2", "Rows", subject && h("small", subject.slice(0, 120))), search, filter),
    h(".beside", h(".card", table, h(".legend", tally, batch.is_typed && keys)), panel),
  );
  new ResizeObserver(draw).observe(keepsScroll(id, table));

  const placeOf = () => rows.findIndex((row) => row.at === at);
  const activeCell = () =>
    at === null
      ? null
      : [column, 1].map((n) => body.querySelector(`[id$="-${at}-${n}"]`)).find(Boolean);

  function change(changes) {
    Object.assign(state, changes);
    table.scrollTop = 0;
    arrange();
  }

  function sortBy(number) {
    const next = { [`${number}`]: `-${number}`, [`-${number}`]: "" }[state.sort] ?? `${number}`;
    change({ sort: next });
  }

  function drawHeading({ name, isNumber }, number) {
    const order = { [`${number}`]: "ascending", [`-${number}`]: "descending" }[state.sort];
    return h(
      `.cell${isNumber ? ".number" : ""}`,
      { role: "columnheader", "aria-sort": order, title: "Sort", onclick: () => sortBy(number) },
      h("bdi", name),
    );
  }

  function arrange() {
    const words = search.value.trim().toLowerCase();
    const textOf = (row) => `${row.name} ${inWords(row.output)} ${row.error ?? ""}`.toLowerCase();
    rows = all.filter(ROW_FILTERS[filter.value][1]);
    if (words) rows = rows.filter((row) => textOf(row).includes(words));
    const by = state.sort && columns[Math.abs(state.sort)];
    if (by) rows = sortedRows(rows, by, state.sort.startsWith("-") ? -1 : 1);
    head.replaceChildren(...columns.map(drawHeading));
    body.style.height = `${rows.length * ROW_HEIGHT}px`;
    table.ariaRowCount = rows.length + 1;
    const part = rows.length < all.length ? `${WHOLE.format(rows.length)} of ` : "";
    const notes = [
      `${part}${count(all.length, "row")}`,
      batch.unsaved && `${WHOLE.format(batch.unsaved)} more did not fit in this page`,
      batch.left_out && `${WHOLE.format(batch.left_out)} more were past the map's limit`,
    ];
    tally.textContent = notes.filter(Boolean).join("; ");
    draw();
  }

  function draw() {
    const first = Math.max(Math.floor(table.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const last = first + Math.ceil(table.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    table.classList.toggle("shifted", table.scrollLeft > 0);
    const layout = columns.map(({ name, isNumber }) => [name, isNumber]);
    body.update(rows.slice(first, last).map((row, place) => [row, first + place, layout]));
    body.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    activeCell()?.setAttribute("aria-selected", "true");
    table.setAttribute("aria-activedescendant", activeCell()?.id ?? "");
  }

  function show(isOpen) {
    const isShown = isOpen && Boolean(all[at] && columns[column]);
    state.cell = isShown ? `${at}.${column}` : "";
    panel.show(isShown && all[at], columns[column]);
  }

  function choose(wantedPlace, wantedColumn, isOpen = Boolean(state.cell)) {
    const within = (wanted, length) => Math.min(Math.max(wanted, 0), length - 1);
    if (!rows.length) return;
    const place = within(wantedPlace, rows.length);
    [at, column] = [rows[place].at, within(wantedColumn, columns.length)];
    show(isOpen);
    const top = place * ROW_HEIGHT;
    const least = top + 2 * ROW_HEIGHT - table.clientHeight; // the head takes one row
    table.scrollTop = Math.min(Math.max(table.scrollTop, least), top);
    table.style.scrollPaddingLeft = `${head.firstChild.offsetWidth}px`;
    draw();
    activeCell()?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  function onclick({ target }) {
    const cell = target.closest("[role=gridcell]");
    if (!cell) return;
    choose(cell.parentElement.ariaRowIndex - 2, cell.ariaColIndex - 1, true);
    panel.reveal();
  }

  function onkeydown(event) {
    const [place, page] = [placeOf(), Math.floor(table.clientHeight / ROW_HEIGHT) - 1];
    const by = (down, right) => () => choose(place + down, column + right);
    const action = {
      ...{ ArrowDown: by(1, 0), j: by(1, 0), ArrowUp: by(-1, 0), k: by(-1, 0) },
      ...{
        ArrowRight: by(0, 1),
        ArrowLeft: by(0, -1),
        PageDown: by(page, 0),
        PageUp: by(-page, 0),
      },
      ...{ Home: by(-rows.length, 0), End: by(rows.length, 0) },
      Enter: () => (choose(place, column, true), panel.reveal()),
      Escape: () => show(false),
      s: () => (sortBy(column), choose(0, column)),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  async function fetchRows(most) {
    const lacking = all.filter((row) => !row.status).slice(0, most);
    const text = rangesOf(lacking.map((row) => row.at));
    const ended = text ? await read("rows", { id, text }) : [];
    if (!ended.length && columns.length) return;
    for (const row of ended) Object.assign(all[row.at], row);
    columns = columnsOf(batch, all);
    const widths = columns.map(({ width }) => `minmax(${width}ch, ${width}fr)`);
    table.style.setProperty("--widths", widths.join(" "));
    table.style.setProperty("--least", `${columns.reduce((sum, each) => sum + each.width, 0)}ch`);
    for (const option of filter.options) {
      const [name, matches] = ROW_FILTERS[option.value];
      option.textContent = `${name} (${WHOLE.format(all.filter(matches).length)})`;
    }
    arrange();
    if (state.cell) panel.show(columns[column] && all[at], columns[column]);
  }

  const wasScrolled = history.state?.positions?.[id]?.[1] > 0;
  const isAsItBegins = !(state.sort || state.find || state.only || state.cell || wasScrolled);
  await fetchRows(isAsItBegins ? FIRST_ROWS : Infinity);
  loading = fetchRows(Infinity).catch(report);
  return Object.assign(element, { update: () => loading.then(() => fetchRows(Infinity)) });
}
