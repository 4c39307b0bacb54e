// The figures of an answer or a delivered report. Each opens the output that it came from.

const MOST_LISTED_FIGURES = 60;
const FIGURE_MEANINGS = {
  observed: ["Observed", "good", "A tool's output or a document showed it."],
  given: ["Given", "idle", "It was given to the task. No tool has confirmed it."],
  unverified: [
    "Unverified",
    "bad",
    "No tool showed it and nobody gave it, as far as Arc can tell. It may be invented, miscopied, " +
      "worked out in the model's head or read from a picture.",
  ],
};
const WHAT_IT_PROVES =
  "This proves where a figure came from, not that the analysis was right: " +
  "the sum of the wrong column is observed too.";

function drawOutputLines({ lines }, { line }) {
  const near = Object.entries(lines).filter(([number]) => Math.abs(number - line) <= 3);
  const row = ([number, text]) =>
    h(`tr${+number === line ? ".cited" : ""}`, h("td.number", number), h("td", text));
  return near.length > 1 && line in lines && h("table.diff", h("tbody", near.map(row)));
}

function openFigure(figure, calls) {
  const [name, tone, means] = FIGURE_MEANINGS[figure.status];
  const call = calls[`${figure.episode_id} ${figure.call_id}`];
  const line = !figure.path && figure.line > 0 && `line ${figure.line} of its output`;
  const dialog = showDialog(
    ".cited-figure",
    `The figure ${figure.text}`,
    h(
      ".stack",
      h(
        ".row",
        h("h2.statement", figure.text),
        h(`span.badge.${tone}`, name),
        h("button", { onclick: () => dialog.close() }, "Close"),
      ),
      h("p", means),
      meta(figure.tool && h("b", figure.tool), figure.path, figure.place, line),
      figure.excerpt && quotation(figure.excerpt, figure.text),
      call && !figure.path && drawOutputLines(call, figure),
      figure.episode_id && sourcePage(figure.episode_id, figure.path, figure.place),
      call?.input.map(([label, text]) => [h(".label", label), h("pre", text)]),
      call && !call.has_trace && h("p.quiet", "The rest of this output is no longer kept."),
      figure.episode_id &&
        meta("Thread", link("episode", figure.episode_id, call?.action ?? figure.episode_id)),
      figure.status === "observed" && h("p.quiet", WHAT_IT_PROVES),
    ),
  );
}

function figureButton(figure, calls, content = figure.text) {
  const [name] = FIGURE_MEANINGS[figure.status];
  return h(
    `button.traced.${figure.status}`,
    { type: "button", title: name, "aria-label": `${figure.text}, ${figure.status}` },
    { onclick: (event) => (event.preventDefault(), openFigure(figure, calls)) },
    content,
  );
}

/**
 * A preview is not the text in which the figures' positions were counted. So a figure is marked
 * only if the preview has its text just as often as the file's figures do.
 */
function markFigures(preview, figures, calls) {
  const [walker, nodes] = [document.createTreeWalker(preview, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) if (/\d/.test(walker.currentNode.data)) nodes.push(walker.currentNode);
  const places = [...Map.groupBy(figures, (figure) => figure.text)].flatMap(([text, same]) => {
    const found = nodes.flatMap((node) => occurrences(text, node.data).map((m) => [node, m.index]));
    return found.length === same.length ? found.map((place, n) => [...place, same[n]]) : [];
  });
  for (const [node, start, figure] of places.sort((a, b) => b[1] - a[1])) {
    if (start + figure.text.length > node.length) continue; // it overlaps a later one
    node.splitText(start + figure.text.length);
    const words = node.splitText(start);
    words.replaceWith(figureButton(figure, calls, words.data));
  }
}

/** A file's card, whose figures are marked in each text that it comes to show. */
function withFigures(card, figures, calls) {
  let marked;
  const changes = new MutationObserver(() => {
    const preview = card.querySelector(".markdown");
    if (preview && preview !== marked) markFigures((marked = preview), figures, calls);
  });
  if (figures.length > 0) changes.observe(card, { childList: true, subtree: true });
  return card;
}

/** How many there are of each kind, with the unverified ones named. `listsAll` offers the rest too. */
function figureTally(figures, calls, listsAll) {
  if (!figures.length) return null;
  const kinds = Object.groupBy(figures, (figure) => figure.status);
  const buttons = (some) => [
    some.slice(0, MOST_LISTED_FIGURES).map((figure) => figureButton(figure, calls)),
    some.length > MOST_LISTED_FIGURES && `and ${some.length - MOST_LISTED_FIGURES} more`,
  ];
  const traced = figures.filter((figure) => figure.status !== "unverified");
  const shares = ["observed", "given"].filter((kind) => kinds[kind]);
  const counts = shares.map((kind) => `${count(kinds[kind].length, "figure")} ${kind}`).join(", ");
  return h(
    ".stack.tally",
    kinds.unverified &&
      meta(
        h("b", `${count(kinds.unverified.length, "unverified figure")}:`),
        buttons(kinds.unverified),
      ),
    listsAll
      ? counts &&
          h("details.more", h("summary", counts), meta(traced.map((f) => figureButton(f, calls))))
      : h(
          "p.quiet",
          counts && `${counts}. `,
          "Select a figure to see its source. ",
          WHAT_IT_PROVES,
        ),
  );
}
