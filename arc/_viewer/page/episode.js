// An episode: what the model reported beside what Arc observed, then its files and its trace.

const MOST_LISTED = 30;

function listed(items, draw) {
  const more = items.length - MOST_LISTED;
  const rest = more > 0 && h("li.quiet", `and ${WHOLE.format(more)} more`);
  return (
    items.length > 0 &&
    h(
      "ul.plain",
      items.slice(0, MOST_LISTED).map((i) => h("li", draw(i))),
      rest,
    )
  );
}

function drawEvidence(episode) {
  const file = (path) => {
    const hash = episode.file_hashes[path];
    return [
      h("code", path),
      hash && h("span.hash", { title: `SHA-256 ${hash}` }, hash.slice(0, 8)),
    ];
  };
  const calls = Object.entries(Object.groupBy(episode.tool_calls, (call) => call.name));
  const failed = episode.tool_calls.filter((call) => call.is_error || call.exit_code).length;
  const codes = episode.tool_calls.map((call) => call.exit_code).filter(Number.isInteger);
  const tally = calls.map(([name, some]) => (some.length > 1 ? `${name} ×${some.length}` : name));
  const pairs = [
    [
      "Calls",
      tally.length > 0 && [
        tally.join(", "),
        failed > 0 && h("span.problem", ` · ${failed} failed`),
      ],
    ],
    ["Exit codes", codes.join(", ")],
    ["Read", listed(episode.files_read, file)],
    ["Changed", listed(episode.files_modified, file)],
    ["Delivered", listed(episode.artifacts, (artifact) => h("code", artifact.path))],
    ["Given", listed(episode.parent_episode_ids, (id) => link("episode", id))],
    ["Recalled", listed(episode.recalled_ids, (id) => link("memory", id))],
    ["Sandbox", episode.sandbox],
    ["Skills", episode.skills.join(", ")],
    ["Warnings", listed(episode.warnings, (text) => text)],
  ];
  const list = facts(pairs);
  return list.children.length ? list : h("p.quiet", "No tool was called and no file was touched.");
}

function drawReport({ episode, spend, is_batch, has_trace, is_shortened }) {
  const hasEnded = !UNENDED.includes(episode.status);
  const gone = is_shortened
    ? "Its trace and files were left out, to keep this page small."
    : hasEnded && !is_batch && !has_trace && "Its trace has expired, or was never stored.";
  const time = hasEnded && !is_batch && duration(episode.duration_ms / 1000);
  const card = (title, by, ...body) =>
    h("section", h("h2", title, h("small", by)), h(".card.padded", body));
  return [
    h(
      "header",
      meta(
        backTo(episode.task_id),
        badge(episode.status),
        tierChip(episode.tier),
        episode.model !== episode.tier && episode.model,
        h("code.pick", episode.id),
      ),
      headline(episode.action || "An episode with no recorded action"),
      episode.error && h("p.notice.bad", episode.error),
    ),
    tiles([["Steps", WHOLE.format(episode.steps)], ["Time", time || "–"], ...spendTiles(spend)]),
    h(
      ".pair",
      card(
        "Summary",
        is_batch
          ? "Arc's digest of the batch"
          : episode.success && hasEnded && "what the model says",
        episode.summary
          ? h("p.prose", withLinks(episode.summary))
          : h("p.quiet", hasEnded ? "None." : "None yet."),
        episode.output !== null && h("pre", asText(episode.output)),
      ),
      card("Evidence", "what Arc observed", drawEvidence(episode)),
    ),
    gone && h("p.quiet", gone),
  ];
}

function drawChange(change) {
  const TONES = { "+": ".added", "-": ".removed", "…": ".gap", " ": "" };
  const row = ([sign, before, after, text]) =>
    h(
      `tr${TONES[sign]}`,
      h("td.number", before),
      h("td.number", after),
      h("td.sign", sign),
      h("td", text),
    );
  const same = change.rows?.length === 0 && !change.is_new && "No line differs.";
  const note = change.note || same || (change.is_cut && "The rest of this diff is left out.");
  return h(
    "details.card.file",
    { open: !change.is_new || (change.added <= 40 && !change.isArtifact) },
    h(
      "summary",
      h("code.gist", change.path),
      change.is_undone && h("span.badge.idle", "undone"),
      change.is_new && h("span.badge.good", "new"),
      change.rows && [h("span.plus", `+${change.added}`), h("span.minus", `−${change.removed}`)],
    ),
    change.rows?.length > 0 && h(".scrolls", h("table.diff", h("tbody", change.rows.map(row)))),
    note && h("p.quiet", note),
  );
}

function drawArtifact(artifact) {
  return h(
    "figure.card.file",
    h("figcaption", h("code.gist", artifact.path), h("span.quiet", bytes(artifact.size))),
    artifact.image && h(".canvas", picture(artifact.image, `A preview of ${artifact.path}`)),
    artifact.text && h("pre", artifact.text, artifact.is_cut && "\n…"),
    artifact.note && h("p.quiet", `No preview. ${artifact.note}`),
  );
}

async function episodePage(id) {
  const [report, trace] = [liveRegion(drawReport), traceView()];
  const artifacts = liveRegion(
    (all) => all.length > 0 && section("Artifacts", h(".gallery", all.map(drawArtifact))),
  );
  const changes = liveRegion(
    (all) => all.length > 0 && section("Changes", h(".stack", all.map(drawChange))),
  );
  let page;
  async function load() {
    page = await read("episode", { id });
    const { episode, spend, is_batch, is_shortened } = page;
    const previews = new Map(page.artifacts.map((each) => [each.path, each]));
    const saysMore = (each) => !(previews.get(each.path)?.image && (each.is_new || each.note));
    report.show({ episode, spend, is_batch, is_shortened, has_trace: page.trace.length > 0 });
    artifacts.show(page.artifacts);
    changes.show(
      page.changes.filter(saysMore).map((c) => ({ ...c, isArtifact: previews.has(c.path) })),
    );
    trace.show(page.trace);
  }
  await load();
  return {
    title: page.episode.action || id,
    taskId: page.episode.task_id,
    content: [report, artifacts, changes, trace],
    update: () => UNENDED.includes(page.episode.status) && load(),
  };
}
