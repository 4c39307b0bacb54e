// Memory: a list or a search, and beside it the lineage of the chosen item.

const MEMORY_VIEW = { search: "", past: false, limit: 50 };

function drawFailedJobs([jobs, policy]) {
  async function retry() {
    await act("consolidate");
    await refresh();
    main.focus();
  }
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
        h("span.quiet", `With this viewer's policy, ${policy}, which may call a model.`),
      ),
    )
  );
}

async function memoryPage(firstId) {
  const state = viewState(MEMORY_VIEW);
  let [chosen, asked, typing] = [null, 0, 0];
  const search = h("input", {
    type: "search",
    value: state.search,
    placeholder: "Search memory",
    "aria-label": "Search memory",
  });
  const past = h("input", { type: "checkbox", checked: state.past });
  past.onchange = () => load().catch(report);
  const [note, jobs] = [h("p.quiet", { role: "status" }), liveRegion(drawFailedJobs)];
  const detail = h(".detail", { role: "region", "aria-label": "The chosen item", tabindex: -1 });
  const showMore = () => ((state.limit *= 2), load().catch(report));
  const more = h("button", { onclick: showMore }, "Show more");
  const item = (each) =>
    h(
      `a.entry${each.is_past ? ".past" : ""}`,
      { href: each.href, "aria-current": each.isChosen && "true" },
      h("span.text", each.text),
      meta(each.kind, each.is_past && "no longer current", verdicts(each), when(each.at)),
    );
  const list = liveList(h(".card.entries", { onkeydown: moveAmongLinks }), item, (each) => each.id);
  let items = [];
  const withSettings = (id) => address("memory", id, currentAddress().settings);
  const drawList = () =>
    list.update(items.map((i) => ({ ...i, href: withSettings(i.id), isChosen: i.id === chosen })));

  async function load() {
    const [turn, text] = [++asked, search.value.trim()];
    if (text) note.textContent = "Searching…";
    Object.assign(state, { search: text, past: past.checked });
    const found = await read("memories", { text, limit: state.limit, history: past.checked });
    if (turn !== asked) return;
    [items, more.hidden, past.disabled] = [found.items, !found.has_more, Boolean(text)];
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
    if (receipt) search.value = ""; // it may be what was forgotten
    history.replaceState(null, "", withSettings(id));
    await Promise.all([open(id), load(), refresh()]);
    if (receipt) detail.replaceChildren(receipt);
    detail.focus();
  }

  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => load().catch(report), 200);
  });
  search.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    list.querySelector("a")?.focus();
  });
  await load();
  await open(firstId || items[0]?.id);
  const finder = h(
    ".finder",
    search,
    h("label.quiet", past, "Include superseded and retired"),
    note,
    keepsScroll("memories", list),
    more,
  );
  const onclick = () => forgetTextDialog(search.value.trim(), changed);
  const forgetText = h("button.danger", { onclick }, "Forget a text");
  return {
    title: "Memory",
    content: [h(".row.apart", h("h1", "Memory"), forgetText), jobs, h(".split", finder, detail)],
    async open(id) {
      const now = viewState(MEMORY_VIEW); // Back may have changed it
      [search.value, past.checked, state.limit] = [now.search, now.past, now.limit];
      await Promise.all([open(id), load()]);
      detail.focus({ preventScroll: true });
    },
    async update(overview) {
      jobs.show([overview.failed_jobs, overview.policy]);
      if (!search.value) await load();
    },
  };
}
