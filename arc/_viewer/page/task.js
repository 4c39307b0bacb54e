// A task: what was asked, what came of it, its timeline and its bill.

const MOST_ARTIFACTS = 20;
const MOST_THUMBNAILS = 2;
const PICTURE = /\.(png|jpe?g|gif|webp|svg)$/i;

function drawTaskHeader([task, isWaiting]) {
  const isAsking = !SNAPSHOT && ["question", "approval"].includes(task.reason); // shown below
  const problems = [!isAsking && task.error, ...task.warnings].filter(Boolean);
  const isResumable = task.status === "paused" && !SNAPSHOT && !isWaiting;
  return h(
    "header",
    meta(
      badge(task.status),
      task.status === "paused" && task.reason?.replace("_", " "),
      when(task.created_at),
      h("code.pick", task.id),
      task.flow && `flow ${task.flow}`,
      task.attempt > 1 && `resumed ${count(task.attempt - 1, "time")}`,
    ),
    headline(task.prompt || task.flow || task.id),
    problems.map((text) => h(`p.notice.${task.status === "failed" ? "bad" : "warn"}`, text)),
    isResumable && h("p.quiet", resumeHint(task)),
  );
}

function drawTaskTiles({ task, total, lanes, start, end }) {
  const threads = lanes.filter((lane) => lane.kind === "thread");
  const byStatus = Object.entries(Object.groupBy(threads, (lane) => lane.status));
  const shares = byStatus.map(
    ([status, some]) => `${WHOLE.format(some.length)} ${statusOf(status).name.toLowerCase()}`,
  );
  return tiles([
    ["Threads", WHOLE.format(threads.length), shares.join(", ")],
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

function drawAnswer([text, artifacts]) {
  const more = artifacts.length - MOST_ARTIFACTS;
  const chips = artifacts
    .slice(0, MOST_ARTIFACTS)
    .map(([path, id]) => link("episode", id, h("code", path)));
  const files =
    chips.length > 0 && h(".chips", chips, more > 0 && `and ${WHOLE.format(more)} more`);
  const pictures = artifacts.filter(([path]) => PICTURE.test(path)).slice(0, MOST_THUMBNAILS);
  const words = h(".stack", text && h("p.prose.capped", withLinks(text)), files);
  const card = h(".card.padded.answer", words, pictures.map(thumbnail));
  return (text || files) && section(text ? "Answer" : "Artifacts", card);
}

function thumbnail([path, id]) {
  const frame = h(".canvas");
  async function fill() {
    const { artifacts } = await read("episode", { id });
    const image = artifacts.find((each) => each.path === path)?.image;
    if (image) frame.append(link("episode", id, picture(image, path)));
  }
  fill().catch(report);
  return frame;
}

async function taskPage(id) {
  const [header, figures, answer] = [drawTaskHeader, drawTaskTiles, drawAnswer].map(liveRegion);
  const [lanes, questions] = [timeline(id), questionList(id)];
  const bill = liveRegion(
    ({ by_model, by_payer, usd }) =>
      Object.keys(by_model).length > 0 &&
      section(
        "Cost",
        h(".pair", drawBill("Model", by_model, usd), drawBill("Spent by", by_payer, usd)),
      ),
  );
  let page, seen;
  const showHeader = () =>
    header.show([page.task, overview?.questions.some((each) => each.task_id === id)]);
  async function load() {
    page = await read("task", { id });
    showHeader();
    figures.show(page);
    lanes.show(page);
    answer.show([page.task.text, page.artifacts]);
    bill.show({ by_model: page.by_model, by_payer: page.by_payer, usd: page.total.usd });
  }
  await load();
  return {
    title: page.task.prompt || id,
    taskId: id,
    content: [header, questions, figures, answer, lanes, bill],
    async update(overview) {
      questions.show(overview.questions);
      showHeader();
      // A finished job may have added to the bill.
      const listed = overview.tasks.find((task) => task.id === id);
      const [earlier, jobs] = [seen, (seen = overview.job_count)];
      const hasMoved = listed && listed.updated_at !== page.task.updated_at;
      const isLive = page.task.status === "running" || listed?.status === "running";
      if (isLive || hasMoved || (earlier ?? jobs) !== jobs) await load();
    },
  };
}
