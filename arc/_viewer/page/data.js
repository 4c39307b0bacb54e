// Where data comes from: the server or, in a page written by --html, the page itself.

const SNAPSHOT = JSON.parse(document.getElementById("snapshot").textContent);
const TOKEN = new URLSearchParams(location.search).get("token");

async function read(name, query = {}) {
  if (!SNAPSHOT) return request(`${name}?${new URLSearchParams(query)}`);
  if (!isAtHand(name, query.id)) throw new Error("That is not part of this page.");
  return SNAPSHOT[name === "episode" ? `episode/${query.id}` : name];
}

function act(name, body = {}) {
  return request(name, { method: "POST", body: JSON.stringify(body) });
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${TOKEN}` };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("arc view has stopped. Start it again, and open the address that it prints.");
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("Content-Type")?.includes("json");
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

function isAtHand(page, id) {
  if (!SNAPSHOT) return page !== "task" || (Boolean(id) && !id.startsWith("ingest_"));
  return page === "episode" ? `episode/${id}` in SNAPSHOT : page in SNAPSHOT;
}

const address = (page, id) => (id ? `#${page}/${encodeURIComponent(id)}` : `#${page}`);

function link(page, id, ...children) {
  const label = children.length ? children : h("code", id);
  return isAtHand(page, id) ? h("a", { href: address(page, id) }, label) : h("span", label);
}

/** Text in which the ids of episodes lead to them. */
function withLinks(text) {
  const parts = text.split(/\b(ep_[0-9a-f]{16})\b/);
  return parts.map((part, place) => (place % 2 ? link("episode", part, part) : part));
}
