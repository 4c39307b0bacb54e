// One cell of a grid: its value, how that was checked, its passage and the picture of its page.

const CHECKS = {
  found: {
    name: "Found",
    tone: "good",
    glyph: "✓",
    means: "The value is in the file. That does not prove it the right one of those there.",
  },
  quoted: {
    name: "Quoted",
    tone: "idle",
    glyph: "”",
    means: "The model judged or computed it. Arc has found only the passage that it gave.",
  },
  image: {
    name: "From an image",
    tone: "warn",
    glyph: "◩",
    means: "The model was shown a scan or a picture. Nobody has checked the value.",
  },
  unverified: {
    name: "Unverified",
    tone: "bad",
    glyph: "?",
    means: "Arc found neither the value nor a passage for it in what the model was shown.",
  },
};

function checkMark(status) {
  const { name, tone, glyph } = CHECKS[status];
  return h(`span.mark.${tone}`, { role: "img", "aria-label": name, title: name }, glyph);
}

const checkLabel = (status) => h("span.row", checkMark(status), h("b", CHECKS[status].name));

/** Where `wanted` stands in a text, other than as part of a longer word or number. */
function occurrences(wanted, text) {
  const escaped = wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return [...text.matchAll(new RegExp(`(?<!\\w|\\d[.,])${escaped}(?![.,]?\\d)`, "gi"))];
}

/** A passage in which the value is marked, if it is spelt there as it is or with thousands. */
function quotation(passage, value) {
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: 20 };
  const asNumber = (locale) => [digits, {}].map((how) => value.toLocaleString(locale, how));
  const grouped = typeof value === "number" ? ["en", "de"].flatMap(asNumber) : [];
  for (const spelling of [...grouped, String(value)].filter(Boolean)) {
    const [found] = occurrences(spelling, passage);
    if (!found) continue;
    const after = passage.slice(found.index + found[0].length);
    return h("blockquote.passage", passage.slice(0, found.index), h("mark", found[0]), after);
  }
  return h("blockquote.passage", passage);
}

/** The page that `place` names, of the file as that episode read it. Otherwise, why not. */
function sourcePage(episodeId, path, place) {
  if (SNAPSHOT || !path) return null;
  const frame = h(".paper");
  async function fill() {
    const page = await read("source_page", { id: episodeId, path, text: place });
    const alt = `Page ${page?.page} of ${path}`;
    if (page) frame.append(page.image ? enlargeable(page.image, alt) : h("p.quiet", page.note));
  }
  fill().catch((error) => frame.append(h("p.quiet", error.message)));
  return frame;
}

function drawSource(value, source, episodeId, item) {
  if (!source) {
    const why = value === null ? "An empty value has no source." : "Arc did not check this value.";
    return h("p.quiet", why);
  }
  return [
    h(
      ".stack",
      meta(checkLabel(source.status), source.path, source.place),
      source.passage && quotation(source.passage, value),
      h("p.quiet", CHECKS[source.status].means),
    ),
    sourcePage(episodeId, source.path || item, source.place),
  ];
}

/** A list or an object: each of its values opens, the least certain at first. */
function drawLeaves(leaves, sources, draw) {
  const shown = h(".source");
  const open = (place) => {
    buttons.forEach((button, each) => (button.ariaPressed = String(each === place)));
    shown.replaceChildren(h(".region", draw(...leaves[place])));
  };
  const buttons = leaves.map(([path, value], place) =>
    h(
      "button",
      { onclick: () => open(place) },
      h("code.quiet", path),
      h("bdi", inWords(value)),
      sources.has(path) && checkMark(sources.get(path).status),
    ),
  );
  const doubted = leaves.findIndex(([path]) => sources.get(path)?.status === "unverified");
  open(Math.max(doubted, 0));
  return [h(".leaves", buttons), shown];
}

function drawCell(batch, row, column, sources) {
  const [value, ownId] = [column.of(row) ?? null, batch.episode_ids[row.at]];
  const episodeId = row.reused_from ?? ownId;
  const item = batch.items_are_json ? "" : batch.items[row.at];
  const draw = (path, leaf) => drawSource(leaf, sources.get(path), episodeId, item);
  const leaves = isNested(value) ? leavesOf(value, column.path) : [];
  const isChecked = batch.is_typed && column.path !== undefined && row.status === "completed";
  const text = isNested(value) && !leaves.length ? "Empty" : inWords(value);
  return [
    row.error && h("p.notice.bad", row.error),
    leaves.length > 0
      ? drawLeaves(leaves, sources, draw)
      : [
          h(`p.prose${text.length < 80 ? ".statement" : ".capped"}`, text),
          isChecked && !isNested(value) && h(".source", draw(column.path, value)),
        ],
    meta(
      badge(row.status ?? "unended"),
      isAtHand("episode", episodeId) &&
        link("episode", episodeId, row.reused_from ? "Reused from this episode" : "Its episode"),
      row.reused_from && !isAtHand("episode", episodeId) && "Reused from an earlier task",
    ),
  ];
}

function cellPanel(batchId, batch, close) {
  const content = h(".stack");
  const title = h("h3.gist");
  const element = h(
    "aside.card.padded.panel",
    { hidden: true, "aria-label": "Cell", onkeydown: (event) => event.key === "Escape" && close() },
    h(".row", title, h("button", { onclick: close }, "Close")),
    content,
  );
  let shown;
  async function fill(row, column, key) {
    const range = `${row.at}-${row.at}`;
    const isSent = SNAPSHOT || !batch.is_typed;
    const [full] = isSent ? [row] : await read("passages", { id: batchId, text: range });
    if (key !== shown) return;
    title.replaceChildren(column.name, h("small", h("bdi", row.name)));
    const body = batch.is_shortened
      ? [h("p.prose", inWords(column.of(row))), h("p.quiet", "Passages were left out, for size.")]
      : drawCell(batch, row, column, new Map(full?.sources));
    content.replaceChildren(h(".region", body));
  }
  return Object.assign(element, {
    show(row, column) {
      const key = row && JSON.stringify([row.at, row.status, column.path]);
      element.hidden = !row;
      if (shown !== (shown = key) && row) fill(row, column, key).catch(report);
    },
    reveal: () => element.scrollIntoView({ block: "nearest" }),
  });
}
