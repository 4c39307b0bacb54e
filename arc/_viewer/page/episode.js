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

function drawEvidence(episode, givenFiles) {
  const file = (path) => {
    const hash = episode.file_hashes[path];
    return [
      h("code", path),
      hash && h("span.hash", { title: `SHA-256 ${hash}` }, hash.slice(0, 8)),
    ];
  };
  const delivered = (each) =>
    h("a", { href: fileAddress({ id: episode.id, ...each }) }, h("code", each.path));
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
    ["Given files", listed(givenFiles, file)],
    ["Read", listed(episode.files_read, file)],
    ["Changed", listed(episode.files_modified, file)],
    ["Delivered", listed(episode.artifacts, delivered)],
    ["Given", listed(episode.parent_episode_ids, (id) => link("episode", id))],
    ["Reused", episode.reused_from && ["the result of ", link("episode", episode.reused_from)]],
    ["Recalled", listed(episode.recalled_ids, (id) => link("memory", id))],
    ["Sandbox", episode.sandbox],
    ["Skills", episode.skills.join(", ")],
    ["Warnings", listed(episode.warnings, (text) => text)],
  ];
  const list = facts(pairs);
  return list.children.length ? list : h("p.quiet", "No tool was called and no file was touched.");
}

function drawEpisodeHeader(episode) {
  const commands = episode.tool_calls.filter((call) => ["Bash", "Python"].includes(call.name));
  const failed = commands.filter((call) => call.is_error || call.exit_code).length;
  const share = `${WHOLE.format(failed)} of ${count(commands.length, "command")} failed`;
  return h(
    "header",
    meta(
      backTo(episode.task_id),
      badge(episode.status),
      failed > 0 && h(`span.badge.${failed === commands.length ? "bad" : "warn"}`, share),
      episode.reused_from && h("span.badge.idle", "Reused"),
      tierChip(episode.tier),
      episode.model !== episode.tier && episode.model,
      h("code.pick", episode.id),
    ),
    headline(episode.action || "An episode with no recorded action"),
    episode.error && h("p.notice.bad", episode.error),
  );
}

/** A typed answer, each field with where Arc found it. */
function drawOutput({ output, sources }) {
  if (output?.constructor !== Object) return output !== null && h("pre", asText(output));
  const origin = ({ status, path, place, passage }) =>
    meta(
      checkLabel(status),
      [path, place].filter(Boolean).join(", "),
      passage && h("q", passage),
    );
  const field = ([name, value]) => [
    name,
    h("", h("p.prose", asText(value)), Object.hasOwn(sources, name) && origin(sources[name])),
  ];
  return facts(Object.entries(output).map(field));
}

function drawReport(page) {
  const { episode, spend, is_batch, is_rerun, has_trace, is_shortened } = page;
  const hasEnded = !UNENDED.includes(episode.status);
  const gone = is_shortened
    ? "Its trace and diffs were left out, to keep this page small."
    : hasEnded && !is_batch && !is_rerun && !has_trace &&
      "Its trace has expired, or was never stored.";
  const time = hasEnded && !is_batch && duration(episode.duration_ms / 1000);
  const card = (title, by, ...body) =>
    h("section", h("h2", title, h("small", by)), h(".card.padded", body));
  const words = page.report.length > 0 && markdown(page.report, { files: page.artifacts });
  const output = drawOutput(page.result);
  return [
    tiles([["Steps", WHOLE.format(episode.steps)], ["Time", time || "–"], ...spendTiles(spend)]),
    h(
      ".pair",
      card(
        output && !words ? "Output" : "Report",
        is_batch
          ? "Arc's digest of the batch"
          : episode.success && hasEnded && !is_rerun && "what the model says",
        words,
        output,
        !words && !output && h("p.quiet", hasEnded ? "None." : "None yet."),
      ),
      card("Evidence", "what Arc observed", drawEvidence(episode, page.given_files)),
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
    { open: !change.is_new || change.added <= 40 },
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

async function episodePage(id) {
  const [header, report] = [drawEpisodeHeader, drawReport].map(liveRegion);
  const [cards, trace] = [liveList(h(".gallery"), fileCard, (file) => file.path), traceView()];
  const artifacts = section("Delivered files", cards);
  const changes = liveRegion(
    (all) => all.length > 0 && section("Changes", h(".stack", all.map(drawChange))),
  );
  let page;
  async function load() {
    page = await read("episode", { id });
    const { trace: steps, changes: changed, ...rest } = page;
    const delivered = new Set(page.artifacts.map((each) => each.path));
    const saysMore = (each) => !(delivered.has(each.path) && (each.is_new || each.note));
    header.show(page.episode);
    report.show({ ...rest, has_trace: steps.length > 0 });
    cards.update(page.artifacts);
    artifacts.hidden = delivered.size === 0;
    changes.show(changed.filter(saysMore));
    trace.show(steps);
  }
  await load();
  return {
    title: page.episode.action || id,
    taskId: page.episode.task_id,
    content: [header, report, artifacts, changes, trace],
    update: () => UNENDED.includes(page.episode.status) && load(),
  };
}
