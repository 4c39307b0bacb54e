// Where a remembered item came from, and correcting or forgetting it.

function node(kind, head, ...body) {
  return h(`li.node.${kind}`, meta(head), body);
}

/** How the tasks that were shown a memory were then marked. */
function verdicts({ good_tasks: good, bad_tasks: bad }) {
  const title = "Tasks that were shown this memory, as you marked them";
  return h(
    "span.verdicts",
    { title },
    good > 0 && h("span.badge.good", count(good, "good task")),
    bad > 0 && h("span.badge.bad", count(bad, "bad task")),
  );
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
        isAtHand("task", each.task_id) && link("task", each.task_id, "of this task"),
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
      meta(head, memory && verdicts(memory), h("code.pick", why.id)),
      h(`p.prose${memory ? ".statement" : ".capped"}`, why.text),
      memory?.reason && h("p.quiet", memory.reason),
      h(
        ".row",
        isActive && h("button", { onclick: () => correctDialog(memory, onChange) }, "Correct"),
        h(
          "button.danger",
          { onclick: () => forgetDialog({ id: why.id }, onChange).catch(report) },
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
  const form = actionForm("", send, h("h2", title), body, h(".row.end", cancel, button));
  const dialog = showDialog("", title, form);
  return dialog;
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
