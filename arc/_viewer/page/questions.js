// Questions and approvals that wait for a person.

const SETTLING_MS = 800;

/** A card that has just come or moved may be under a click that was meant for another. */
function settle(list) {
  const buttons = [...list.querySelectorAll("button[name=option]")];
  buttons.forEach((button) => button.setAttribute("aria-disabled", "true"));
  clearTimeout(list.settling);
  const release = () => buttons.forEach((button) => button.removeAttribute("aria-disabled"));
  list.settling = setTimeout(release, SETTLING_MS);
}

function ignoreStrayClick(event) {
  if (event.detail > 1 || event.target.ariaDisabled) event.preventDefault();
}

function drawQuestion(question, onAnswered) {
  const isApproval = question.kind === "approval";
  async function answer({ option, text }) {
    await act("answer", { id: question.id, text: option ?? text });
    await onAnswered(question);
  }
  const options = question.options.map((value, place) =>
    h(
      `button${isApproval && !place ? ".primary" : ""}`,
      { name: "option", value, onclick: ignoreStrayClick },
      value,
    ),
  );
  const ownWords = h("input", { name: "text", required: true, autocomplete: "off" });
  setAttributes(ownWords, { "aria-label": "Your answer", placeholder: "Your answer" });
  return h(
    "article.card.question",
    meta(
      h("span.badge.warn", isApproval ? "Approval needed" : "Question"),
      question.episode_id && link("episode", question.episode_id, "from a thread"),
      link("task", question.task_id, h("bdi", question.prompt || question.task_id)),
      when(question.created_at),
    ),
    h(isApproval ? "pre.whole" : "p.prose", question.question),
    options.length > 0 && actionForm(".row", answer, options),
    !isApproval && actionForm(".row", answer, ownWords, h("button.primary", "Answer")),
  );
}

/** Those of one task, or without `taskId` all of them. */
function questionList(taskId) {
  const outcome = h("p.outcome", { role: "status", tabindex: -1 });
  const list = liveList(
    h(".stack"),
    (each) => drawQuestion(each, answered),
    (each) => each.id,
  );
  async function answered(question) {
    const { task } = await read("task", { id: question.task_id });
    const next = !taskId && task.status === "paused" && [" ", resumeHint(task)];
    outcome.replaceChildren(h("span", "Answered.", next));
    outcome.focus();
    await refresh();
  }
  function show(questions) {
    const placed = () => [...list.children].map((card) => [card, card.offsetTop]);
    const before = new Map(placed());
    list.update(questions.filter((each) => !taskId || each.task_id === taskId));
    if (placed().some(([card, top]) => before.get(card) !== top)) settle(list);
  }
  return Object.assign(h(".questions", list, outcome), { show });
}

function resumeHint({ id, reason }) {
  const quoted = /^\w[\w.-]*$/.test(id) ? id : `-- '${id.replaceAll("'", "'\\''")}'`;
  const isAtLimit = ["budget", "deadline", "max_turns", "max_threads"].includes(reason);
  const raised = isAtLimit && [", but a larger ", h("code", `--${reason.replace("_", "-")}`)];
  const command = h("code.pick", `arc resume ${quoted}`);
  return ["Continue with ", command, " and the flags that the task was run with", raised, "."];
}

async function questionsPage() {
  const [list, note] = [questionList(), h("p.quiet")];
  return {
    title: "Questions",
    content: [h("header", h("h1", "Questions and approvals"), note), list],
    update({ questions, question_count: total }) {
      const more = total > questions.length ? ` These are the oldest ${questions.length}.` : "";
      note.textContent = total
        ? `${WHOLE.format(total)} waiting.${more}`
        : "Nothing waits for an answer.";
      list.show(questions);
    },
  };
}
