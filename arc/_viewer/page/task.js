// A task: what was asked, what came of it, its timeline and its bill.

const MOST_FILES = 30; // until the rest are asked for
const OPEN_FILES = 4;
const MODES = { map: "a map", direct: "one thread, with no orchestrator" };

function drawTaskHeader([task, isWaiting]) {
  const isAsking = !SNAPSHOT && ["question", "approval"].includes(task.reason); // shown below
  const problems = [!isAsking && task.error, ...task.warnings].filter(Boolean);
  const isResumable = task.status === "paused" && !SNAPSHOT && !isWaiting;
  return h(
    "header",
    meta(
      badge(isWaiting ? "waiting" : task.status),
      task.status === "paused" && (isWaiting ? "paused" : task.reason?.replace("_", " ")),
      when(task.created_at),
      h("code.pick", task.id),
      task.flow && `flow ${task.flow}`,
      MODES[task.mode],
      task.attempt > 1 && `resumed ${count(task.attempt - 1, "time")}`,
    ),
    headline(task.prompt || task.flow || task.id),
    problems.map((text) => h(`p.notice.${task.status === "failed" ? "bad" : "warn"}`, text)),
    isResumable && h("p.quiet", resumeHint(task)),
  );
}

function drawTaskTiles({ task, total, threads, start, end }) {
  const byStatus = Object.entries(threads).sort(([, a], [, b]) => b - a);
  const shares = byStatus.map(
    ([status, number]) => `${WHOLE.format(number)} ${statusOf(status).name.toLowerCase()}`,
  );
  const all = byStatus.reduce((sum, [, number]) => sum + number, 0);
  return tiles([
    [task.mode === "map" ? "Items" : "Threads", WHOLE.format(all), shares.join(", ")],
    ["Time", duration(end - start), task.attempt > 1 && "pauses included"],
    ...spendTiles(total, task.budget_usd),
  ]);
}

function drawBill(heading, shares, totalUsd) {
  const columns = [heading, "Requests", "Input", "Cache", "Output", "Cost"];
  const row = ([name, spend]) =>
    h(
      "tr",
      h(
        "th",
        { scope: "row" },
        name,
        totalUsd > 0 && h(".share", between(0, spend.usd / totalUsd)),
      ),
      [spend.requests, spend.input].map((number) => h("td", WHOLE.format(number))),
      [cacheShare(spend), WHOLE.format(spend.output), dollars(spend.usd)].map((text) =>
        h("td", text),
      ),
    );
  const dearest = Object.entries(shares).sort(([, a], [, b]) => b.usd - a.usd);
  const head = h(
    "tr",
    columns.map((name) => h("th", { scope: "col" }, name)),
  );
  return h(".card.scrolls", h("table.bill", h("thead", head), h("tbody", dearest.map(row))));
}

function drawAnswer({ answer, files, figures, isMap }) {
  const button = (number, text) =>
    figures.answer[number] ? figureButton(figures.answer[number], figures.calls, text) : text;
  if (answer.length === 0) return null;
  const words = markdown(answer, { files, mark: button });
  if (isMap) return words; // Arc's own few lines, above the grid
  return section("Answer", h(".card.padded", words, figureTally(figures.answer, figures.calls)));
}

function deliveredFiles() {
  const draw = ({ file, isOpen, figures, calls }) =>
    h(
      ".stack.delivered",
      withFigures(fileCard(file, { isOpen }), figures, calls),
      figureTally(figures, calls, true),
    );
  const cards = liveList(h(".gallery.delivered-files"), draw, ({ file }) => file.path);
  const reruns = liveList(h(".stack"), ({ id, summary, created_at, is_undone }) =>
    h(
      "p.notice.idle",
      link("episode", id, "Rerun"),
      [" on ", when(created_at), `. ${summary} `],
      is_undone ? "That was undone." : "The answer is still the first run's.",
    ),
  );
  let [most, latest] = [MOST_FILES, []];
  const more = h("button", { onclick: () => ((most *= 10), show(...latest)) });
  const element = section("Delivered files", reruns, cards, h(".row", more));
  function show(page, figures) {
    latest = [page, figures];
    const card = (file, place) => {
      const own = figures.in_files.filter((f) => f.writer_id === file.id && f.file === file.path);
      const isOpen = place < OPEN_FILES && page.task.mode !== "map"; // its grid shows the table
      return { file, isOpen, figures: own, calls: own.length > 0 && figures.calls };
    };
    cards.update(page.files.slice(0, most).map(card));
    reruns.update(page.reruns);
    more.textContent = `Show more of the ${count(page.files.length, "file")}`;
    more.parentElement.hidden = page.files.length <= most;
    element.hidden = page.files.length + page.reruns.length === 0;
  }
  return Object.assign(element, { show });
}

/** A grid for each typed batch. Each keeps its rows, and fetches only those that it lacks. */
function taskGrids() {
  const grids = new Map();
  const element = liveList(h(".region"), (id) => grids.get(id), String);
  async function show({ grids: ids, task }) {
    for (const [place, id] of ids.entries()) {
      if (grids.has(id)) await grids.get(id).update();
      else {
        const batch = await read("grid", { id });
        const grid = await rowGrid(id, batch, place || "", task.mode !== "map" && batch.action);
        if (!grids.has(id)) grids.set(id, grid); // two updates can overlap
      }
    }
    element.update(ids);
  }
  return Object.assign(element, { show });
}

async function taskPage(id) {
  const [header, numbers, answer] = [drawTaskHeader, drawTaskTiles, drawAnswer].map(liveRegion);
  const [questions, grids, files] = [questionList(id), taskGrids(), deliveredFiles()];
  const [feedback, lanes, code] = [feedbackView(id), timeline(), codeView(id)];
  const bill = liveRegion(
    ({ by_model, by_payer, usd }) =>
      Object.keys(by_model).length > 0 &&
      section(
        "Cost",
        h(".pair", drawBill("Model", by_model, usd), drawBill("Spent by", by_payer, usd)),
      ),
  );
  let page, seen, figures, figuresOf;
  async function load() {
    page = await read("task", { id });
    const { task, threads, total, start, end } = page;
    const traced = JSON.stringify([task.text, page.files]);
    if (traced !== figuresOf) [figures, figuresOf] = [await read("figures", { id }), traced];
    await grids.show(page);
    header.show([task, page.is_waiting]);
    answer.show({ answer: page.answer, files: page.files, figures, isMap: task.mode === "map" });
    files.show(page, figures);
    numbers.show({ task, threads, total, start, end });
    for (const part of [feedback, lanes]) part.show(page);
    bill.show({ by_model: page.by_model, by_payer: page.by_payer, usd: total.usd });
    await code.show(page);
  }
  await load();
  const ran = section("How it ran", numbers);
  return {
    title: page.task.prompt || id,
    taskId: id,
    content: [header, questions, answer, grids, files, feedback, ran, lanes, code, bill],
    async update(overview) {
      questions.show(overview.questions);
      // A finished job may have added to the bill.
      const listed = overview.tasks.find((task) => task.id === id);
      const [earlier, jobs] = [seen, (seen = overview.job_count)];
      const hasMoved = listed && listed.updated_at !== page.task.updated_at;
      const isAnswered = listed && Boolean(listed.is_waiting) !== page.is_waiting;
      const isLive = page.task.status === "running" || listed?.status === "running";
      if (isLive || hasMoved || isAnswered || (earlier ?? jobs) !== jobs) await load();
    },
  };
}
