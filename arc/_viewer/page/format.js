// Numbers, times and statuses, as the page writes them.

const STATUSES = {
  completed: ["Completed", "good", "✓"],
  running: ["Running", "busy", "●"],
  waiting: ["Waiting for you", "warn", "?"],
  queued: ["Queued", "idle", "○"],
  paused: ["Paused", "warn", "‖"],
  incomplete: ["Incomplete", "warn", "!"],
  step_limit: ["Step limit", "warn", "!"],
  timed_out: ["Timed out", "bad", "✕"],
  failed: ["Failed", "bad", "✕"],
  cancelled: ["Cancelled", "idle", "–"],
};
const UNENDED = ["running", "queued", "paused"];
const TIERS = ["fast", "medium", "strong"];

function statusOf(status) {
  const [name, tone, glyph] = STATUSES[status] ?? [status, "idle", "?"];
  return { name, tone, glyph };
}

function mark(status) {
  const { name, tone, glyph } = statusOf(status);
  return h(`span.mark.${tone}`, { role: "img", "aria-label": name, title: name }, glyph);
}

function badge(status) {
  const { name, tone } = statusOf(status);
  return h(`span.badge.${tone}`, name);
}

const tierClass = (tier) => (TIERS.includes(tier) ? tier : "other");
const tierChip = (tier) => tier && h(`span.key.${tierClass(tier)}`, tier);

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const count = (number, noun) => `${WHOLE.format(number)} ${noun}${number === 1 ? "" : "s"}`;
const when = (time) => h("time", { datetime: time }, DATE.format(new Date(time)));
const cacheShare = ({ cached, input }) => (input ? `${Math.round((100 * cached) / input)}%` : "–");

function dollars(usd) {
  if (usd === null) return "unknown";
  if (usd > 0 && usd < 0.0001) return `$${usd.toFixed(5)}`;
  return `$${usd.toFixed(usd >= 1 || usd === 0 ? 2 : 4)}`;
}

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${+seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const pair = (a, unit, b, smaller) => `${Math.floor(a)} ${unit}${b ? ` ${b} ${smaller}` : ""}`;
  if (whole < 3600) return pair(whole / 60, "min", whole % 60, "s");
  return pair(whole / 3600, "h", Math.floor(whole / 60) % 60, "min");
}

function bytes(size) {
  if (size < 1e3) return count(size, "byte");
  return size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

/** A heading from text of any length. The whole of a long one is a click away. */
function headline(text) {
  const first = text.trim().split("\n")[0];
  if (first === text.trim() && first.length <= 200) return h("h1", first);
  const short = first.length > 200 ? `${first.slice(0, 200)}…` : first;
  return [h("h1", short), h("details.more", h("summary", "In full"), h("p.prose", text))];
}

function tiles(items) {
  const tile = ([name, value, note]) => h(".tile", h("dt", name), h("dd", value, h("small", note)));
  return h("dl.tiles", items.map(tile));
}

function spendTiles(spend, budget) {
  const estimated = spend.estimated_usd > 0 && `${dollars(spend.estimated_usd)} estimated`;
  const notes = [budget && `of ${dollars(budget)}`, estimated, count(spend.requests, "request")];
  const split = `${SHORT.format(spend.input)} in, ${SHORT.format(spend.output)} out`;
  return [
    ["Cost", dollars(spend.usd), notes.filter(Boolean).join(" · ")],
    ["Tokens", SHORT.format(spend.input + spend.output), split],
    ["From cache", cacheShare(spend), "of input tokens"],
  ];
}
