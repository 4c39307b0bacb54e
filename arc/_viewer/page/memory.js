// Memory: a list or a search, and beside it the lineage of the chosen item.

function node(kind, head, ...body) {
  return h(`li.node.${kind}`, meta(head), body);
}

function drawRelative(label, memory) {
  const head = [h("b", label), link("memory", memory.id), when(memory.valid_from)];
  return node(memory.valid_to ? "past" : "current", head, h("p.prose", memory.content));
}

function drawSources(why) {
  const memo = (each) =>
    node(
      "memo",
      [
        h("b", "Memo"),
        each.task_id && link("task", each.task_id, "of this task"),
        when(each.created_at),
      ],
      h("p.prose.capped", withLinks(each.content)),
    );
  const output = (each) => [
    h("code.gist", `${each.tool} ${each.arguments}`),
    h("pre.result", each.output),
  ];
  const episode = (each) =>
    node(
      "source",
      [
        h("b", "Episode"),
        mark(each.status),
        link("episode", each.id, each.action.slice(0, 120) || each.id),
      ],
      h("p.prose.capped", each.summary),
      why.tool_outputs.filter((o) => o.episode_id === each.id).map(output),
      why.without_trace.includes(each.id) &&
        h("p.quiet", "Its trace has expired, or was never stored."),
    );
  const needsExcerpt =
    why.excerpt && (why.without_trace.length > 0 || why.tool_outputs.length === 0);
  const isDirect =
    why.memory && !why.memory.source_memo_ids.length && !why.memory.source_episode_ids.length;
  return [
    why.memos.map(memo),
    why.episodes.map(episode),
    why.more_sources > 0 && node("source", `And ${count(why.more_sources, "more source")}.`),
    needsExcerpt &&
      node("source", h("b", "Tool output, as kept with it"), h("pre.result", why.excerpt)),
    isDirect && node("source", "Added directly, not drawn from an episode."),
  ];
}

function drawLineage(why, onChange) {
  const { memory } = why;
  const isActive = memory && !memory.valid_to && !memory.superseded_by;
  const state = isActive
    ? h("span.badge.good", "Current")
    : h("span.badge.idle", memory?.superseded_by ? "Superseded" : "Retired");
  const head = memory
    ? [state, memory.category, `support ${memory.support}`, when(memory.valid_from)]
    : h("span.badge.idle", why.kind === "memo" ? "Memo" : "Episode");
  return [
    h(
      ".card.padded",
      meta(head, h("code.pick", why.id)),
      h(`p.prose${memory ? ".statement" : ".capped"}`, why.text),
      memory?.reason && h("p.quiet", memory.reason),
      h(
        ".row",
        isActive && h("button", { onclick: () => correctDialog(memory, onChange) }, "Correct"),
        h(
          "button.danger",
          { onclick: () => forgetDialog(why.id, onChange).catch(report) },
          "Forget",
        ),
      ),
    ),
    h("h2", "Lineage"),
    h(
      "ol.lineage",
      why.superseded_by && drawRelative("Superseded by", why.superseded_by),
      drawSources(why),
      why.supersedes.map((older) => drawRelative("Supersedes", older)),
    ),
  ];
}

function ask(title, act, button, ...body) {
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const send = async (values) => {
    const then = await act(values);
    dialog.close();
    await then();
  };
  const dialog = h(
    "dialog.card",
    { "aria-label": title, onclose: () => dialog.remove() },
    actionForm("", send, h("h2", title), body, h(".row.end", cancel, button)),
  );
  document.body.append(dialog);
  dialog.showModal();
}

function correctDialog(memory, onChange) {
  async function correct({ text }) {
    const newer = await act("correct", { id: memory.id, text });
    return () => onChange(newer.id);
  }
  ask(
    "Correct this memory",
    correct,
    h("button.primary", "Save"),
    h(
      "textarea",
      { name: "text", rows: 5, required: true, "aria-label": "The right text" },
      memory.content,
    ),
    h("p.quiet", "The old text stays in history, as superseded."),
  );
}

function drawReceipt(receipt) {
  const counts = (table) =>
    Object.entries(table)
      .map(([name, n]) => `${name} ${WHOLE.format(n)}`)
      .join(", ");
  const [removed, rewritten] = receipt.dry_run ? ["Removes", "Rewrites"] : ["Removed", "Rewrote"];
  return facts([
    [
      removed,
      [
        counts(receipt.removed),
        listed(receipt.items, (item) => h("span.quiet", item.text || item.id)),
      ],
    ],
    [rewritten, counts(receipt.rewritten)],
    ["Out of reach", listed(receipt.copies_kept, (text) => text)],
  ]);
}

async function forgetDialog(id, onChange) {
  async function forget() {
    const receipt = await act("forget", { id });
    return () => onChange(null, h(".card.padded", h("h2", "Forgotten"), drawReceipt(receipt)));
  }
  const preview = drawReceipt(await read("forgetting", { id }));
  ask("Forget this for good?", forget, h("button.danger.primary", "Forget"), preview);
}

function drawFailedJobs(jobs) {
  const retry = () => act("consolidate").then(refresh);
  const job = (each) => [
    link("task", each.task_id),
    ` after ${count(each.attempts, "attempt")}: ${each.error}`,
  ];
  return (
    jobs.length > 0 &&
    h(
      "section.card.padded.failed",
      h("h2", `${count(jobs.length, "consolidation job")} failed`),
      listed(jobs, job),
      actionForm(
        ".row",
        retry,
        h("button", "Try again"),
        h("span.quiet", "The policy may call a model."),
      ),
    )
  );
}

async function memoryPage(firstId) {
  let [chosen, limit, asked, typing, jobCount] = [null, 50, 0, 0, null];
  const search = h("input", {
    type: "search",
    placeholder: "Search memory",
    "aria-label": "Search memory",
  });
  const history = h("input", { type: "checkbox", onchange: () => load().catch(report) });
  const [note, jobs] = [h("p.quiet", { role: "status" }), liveRegion(drawFailedJobs)];
  const detail = h(".detail", { role: "region", "aria-label": "The chosen item", tabindex: -1 });
  const more = h("button", { onclick: () => ((limit *= 2), load().catch(report)) }, "Show more");
  const item = (each) =>
    h(
      `a.entry${each.is_past ? ".past" : ""}`,
      { href: address("memory", each.id), "aria-current": each.isChosen && "true" },
      h("span.text", each.text),
      meta(each.kind, each.is_past && "no longer current", when(each.at)),
    );
  const list = liveList(h(".card.entries", { onkeydown: moveAmongLinks }), item, (each) => each.id);
  let items = [];
  const drawList = () =>
    list.update(items.map((each) => ({ ...each, isChosen: each.id === chosen })));

  async function load() {
    const [turn, text] = [++asked, search.value.trim()];
    if (text) note.textContent = "Searching…";
    const found = await read("memories", { text, limit, history: history.checked });
    if (turn !== asked) return;
    [items, more.hidden, history.disabled] = [found.items, !found.has_more, Boolean(text)];
    const none = text ? "Nothing matches." : "Nothing is remembered in this scope yet.";
    note.textContent = items.length ? "" : none;
    drawList();
  }

  async function open(id) {
    chosen = id;
    drawList();
    const content = id
      ? await read("why", { id }).then(
          (why) => drawLineage(why, changed),
          (error) => h("p.notice.bad", error.message),
        )
      : items.length > 0 && h("p.quiet", "Choose an item to see where it came from.");
    if (chosen === id) detail.replaceChildren(h(".region", content));
  }

  async function changed(id, receipt) {
    window.history.replaceState(null, "", address("memory", id));
    await Promise.all([open(id), load()]);
    if (receipt) detail.replaceChildren(receipt);
    detail.focus();
  }

  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => load().catch(report), 200);
  });
  await load();
  await open(firstId || items[0]?.id);
  const finder = h(
    ".finder",
    search,
    h("label.quiet", history, "Include superseded and retired"),
    note,
    list,
    more,
  );
  return {
    title: "Memory",
    content: [h("header", h("h1", "Memory")), jobs, h(".split", finder, detail)],
    open,
    async update(overview) {
      jobs.show(overview.failed_jobs);
      const earlier = jobCount ?? overview.job_count;
      if (earlier !== (jobCount = overview.job_count)) await load();
    },
  };
}
