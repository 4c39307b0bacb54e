// Marking a task right or wrong.

function drawVerdict({ good, reason, lesson_id, retired_ids, created_at }) {
  const retired = retired_ids.map((id) => link("memory", id));
  return [
    meta(
      h(`span.badge.${good ? "good" : "bad"}`, good ? "Marked right" : "Marked wrong"),
      when(created_at),
      lesson_id && link("memory", lesson_id, "The lesson that it became"),
    ),
    reason && h("p.prose", reason),
    retired.length > 0 && meta("Retired from memory:", retired),
  ];
}

function feedbackView(id) {
  const verdict = liveRegion((feedback) => feedback && drawVerdict(feedback));
  async function send({ good, text }) {
    verdict.show(await act("feedback", { id, text, good: good === "yes" }));
    form.reset();
  }
  const form = actionForm(
    ".row",
    send,
    h("input", {
      name: "text",
      maxlength: 2000,
      autocomplete: "off",
      "aria-label": "Why",
      placeholder: "Why? A reason becomes a lesson for later tasks.",
      // Enter would press the first button, and so call the task right.
      onkeydown: (event) => event.key === "Enter" && event.preventDefault(),
    }),
    h("button", { name: "good", value: "yes" }, "Right"),
    h("button.danger", { name: "good", value: "no" }, "Wrong"),
  );
  const effect = "Wrong retires what Arc learnt only from this task, and its rows are not reused.";
  const element = section(
    "Was this right?",
    h(".card.padded.feedback", verdict, form, h("p.quiet", `${effect} You can change a verdict.`)),
  );
  return Object.assign(element, {
    show({ task, feedback }) {
      element.hidden = Boolean(SNAPSHOT) || UNENDED.includes(task.status);
      verdict.show(feedback);
    },
  });
}
