// The review page: follows the server's state, and passes on what the person does.

import { commentCard, draftCard, requestCard } from "./cards.js";
import { $, button, fill, make, sentence } from "./dom.js";
import { Drafts, hasWords } from "./drafts.js";
import { Stage } from "./stage.js";

const LOST = "The connection is lost. Your drafts are kept. Is mailgate preview still running?";
const REFUSED = "This address is out of date. Open the one that mailgate preview has printed; " +
  "your drafts are kept.";
const MAX_BLOCKED = 8;

const token = location.hash.slice(1);
const cards = new Map(); // by key: a draft's id, or "#" and a comment's number
const blocked = new Set(), allowed = new Set();
const drafts = new Drafts(call);
let state = null, offline = "", failure = "", commenting = true, isSending = false, saving = 0;
let link = null; // the last that was clicked in the page

const stage = new Stage({
  change: render,
  pick: (pick, version) => commenting && addDraft({ kind: "pick", pick, version }),
  open: (key) => cards.has(key) && showCard(key),
  leave: () => $("whole").focus(),
  link: showLink,
  blocked(origin) {
    const isNew = origin.startsWith("http") && origin !== location.origin && !allowed.has(origin);
    if (isNew && blocked.size < MAX_BLOCKED) blocked.add(origin);
    render();
  },
});

async function call(action, body = {}) {
  const options = { method: "POST", headers: { "X-Token": token }, body: JSON.stringify(body) };
  // Under the page's own referrer policy, Origin would be "null".
  const response = await fetch(`/api/${action}`, { ...options, referrerPolicy: "same-origin" })
    .catch(() => Promise.reject(new Error(LOST)));
  if (!response.ok) throw new Error(response.status === 403 ? REFUSED : await response.text());
  return response.json();
}

/** Do something, and show why if it fails. */
async function attempt(action) {
  try {
    await action();
    failure = "";
  } catch (error) {
    failure = error.message;
  }
  render();
}

async function connect() {
  const again = (why) => {
    offline = why;
    render();
    setTimeout(connect, 1000);
  };
  try {
    await call("check");
  } catch (error) {
    return again(error.message);
  }
  const socket = new WebSocket(`ws://${location.host}/api/state`, token);
  let isFirst = true;
  socket.onclose = () => again(LOST);
  socket.onmessage = ({ data }) => {
    const news = JSON.parse(data);
    offline = "";
    stage.load(news.page, news.loads);
    if (!news.drafts) return;
    drafts.follow((state = news));
    if (isFirst) attempt(() => drafts.flush());
    isFirst = false;
    render();
  };
}

// Drafts.

function change(id, draft) {
  drafts.put(id, draft);
  clearTimeout(saving);
  saving = setTimeout(() => attempt(() => drafts.flush()), 200);
  render();
}

function addDraft(fields) {
  if (!state) return;
  for (const draft of drafts.all) if (!hasWords(draft)) drafts.put(draft.id, null);
  const id = crypto.randomUUID();
  change(id, { id, text: "", suggestion: null, ...fields });
  attempt(() => drafts.flush());
  showCard(id);
}

function showCard(key) {
  const card = cards.get(key);
  card.scrollIntoView({ block: "nearest" });
  (card.querySelector("textarea") ?? card.querySelector("button"))?.focus();
}

async function send() {
  if ($("send").disabled) return;
  isSending = true;
  render();
  await attempt(() => drafts.send().finally(() => (isSending = false)));
}

// Showing the state.

/** What the panel lists: the drafts, then the sent comments. */
function items() {
  const all = drafts.all, answered = new Set(all.map((draft) => draft.reopens));
  const sent = state.comments.map((comment) => {
    const isOpen = ["requested", "in progress"].includes(comment.state);
    const { id, anchor, generation } = comment, key = `#${id}`;
    return {
      key, comment, anchor, generation, number: key, state: comment.state,
      tone: isOpen ? "sent" : "closed", canAnswer: !isOpen && !answered.has(id),
    };
  });
  const unsent = all.map((draft, at) => {
    const earlier = sent.find((item) => item.comment.id === draft.reopens);
    const anchor = earlier?.anchor ?? draft.anchor ?? { kind: draft.kind, quote: draft.pick?.quote };
    const number = earlier ? `Answer to ${earlier.number}` : `D${at + 1}`;
    return { key: draft.id, draft, anchor, number, state: "draft", tone: "draft" };
  });
  return [...unsent, ...sent];
}

/** Whether only the frame can say where it is, since the page's scripts have a part in that. */
const isForFrame = (anchor) => Boolean(anchor.tag) || anchor.reason === "scripted";

function newCard({ key, draft, comment }) {
  const reveal = () => stage.point(key, true);
  const edit = (fields) => change(key, { ...drafts.all.find(({ id }) => id === key), ...fields });
  const discard = () => (change(key, null), $("whole").focus());
  const answer = () => addDraft({ kind: "answer", reopens: comment.id });
  const card = draft ? draftCard({ edit, discard, reveal }) : commentCard({ answer, reveal });
  card.addEventListener("focusin", () => stage.point(key, false));
  return card;
}

function renderCards() {
  const listed = items(), keys = new Set(listed.map((item) => item.key));
  for (const [key, card] of cards) if (!keys.has(key) && cards.delete(key)) card.remove();
  for (const item of listed) {
    if (!cards.has(item.key)) {
      cards.set(item.key, newCard(item));
      $(item.draft ? "drafts" : "comments").append(cards.get(item.key));
    }
    const { anchor } = item, key = item.draft?.reopens ? `#${item.draft.reopens}` : item.key;
    const isOrphaned = isForFrame(anchor) ? stage.found?.has(key) === false : anchor.state === "orphaned";
    cards.get(item.key).show({ ...item, isOrphaned });
  }
  // Lines mean nothing in another version.
  const marks = listed
    .filter(({ anchor, draft }) => anchor.kind !== "file" && !draft?.reopens)
    .filter(({ anchor }) => stage.version === state.version && (anchor.line || isForFrame(anchor)))
    .map(({ key, number, tone, anchor }) => ({ key, number: number.replace("#", ""), tone, anchor }));
  if (stage.version) stage.mark({ marks, commenting, isHtml: state.is_html });
  const count = drafts.all.filter(hasWords).length;
  $("empty").hidden = listed.length > 0;
  $("drafts").inert = isSending;
  $("send").disabled = !count || isSending;
  $("send").textContent = `Send ${count || ""} to ${state.agent}`;
}

function showLink(url) {
  link = url;
  render();
}

function linkNotice() {
  if (stage.hasLeft) {
    return ["The page has tried to go to another address.", button("Go back", () => (stage.reload(), render()))];
  }
  const close = button("Close", () => showLink(null));
  if (link.origin === location.origin) {
    const name = make("b", {}, link.pathname.split("/").at(-1));
    return [make("span", {}, "That link leads to ", name, ". A preview shows only one file."), close];
  }
  const canOpen = ["http:", "https:", "mailto:"].includes(link.protocol), { href } = link;
  const target = canOpen ? make("a", { href, target: "_blank", rel: "noreferrer" }, href) : href;
  return [make("span", {}, "That link leads out of the preview, to ", target), close];
}

function renderNotices() {
  fill($("link"), [link, stage.hasLeft], () => [(link || stage.hasLeft) && make("p", {}, ...linkNotice())]);
  const troubles = [offline || failure, state?.trouble].filter(Boolean);
  const allow = (origin) => attempt(async () => {
    await call("allow", { origin });
    allowed.add(origin);
    blocked.delete(origin);
  });
  fill($("troubles"), troubles, () => troubles.map((text) => make("p", {}, text)));
  fill($("blocked"), [...blocked], () => [...blocked].map((origin) => make("p", {},
    make("span", {}, "The page was kept from contacting ", make("b", {}, origin), "."),
    button("Allow", () => allow(origin)))));
}

function renderAgent() {
  const { status, requests } = state;
  $("status").className = status.phase;
  fill($("status"), status, () => [
    make("h2", {}, ...sentence(status.text)),
    status.detail && make("p", { tabIndex: 0 }, ...sentence(status.detail)),
    status.phase === "failed" && button("Try again", () => attempt(() => call("retry"))),
  ]);
  const isNew = requests.length > $("requests").childElementCount;
  if (isNew && !document.querySelector("textarea:focus")) $("panel").scrollTop = 0;
  fill($("requests"), requests, () => requests.map((request) =>
    requestCard(request, (words) => attempt(() => call("answer", { request: request.id, words })))));
}

function render() {
  renderNotices();
  if (!state) return;
  const needsPerson = ["asking", "failed"].includes(state.status.phase); // the tab may be behind others
  document.title = needsPerson ? `${state.status.text} · ${state.name}` : `${state.name} · mailgate`;
  $("name").textContent = state.name;
  $("changes").hidden = !state.has_changed;
  $("comment-mode").ariaPressed = commenting;
  $("use-mode").ariaPressed = !commenting;
  renderAgent();
  renderCards();
}

// The controls.

function setMode(isCommenting) {
  commenting = isCommenting;
  render();
}

$("comment-mode").onclick = () => setMode(true);
$("use-mode").onclick = () => setMode(false);
$("whole").onclick = () => addDraft({ kind: "file" });
$("send").onclick = send;
$("changes").onclick = () => attempt(async () => {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  $("diff").replaceChildren();
  for (const line of (await call("changes")).lines) {
    $("diff").append(make("div", { className: kinds[line[0]] ?? "" }, line));
  }
  $("changes-dialog").showModal();
});
$("share").onclick = () => {
  $("shared").textContent = "";
  $("share-dialog").showModal();
};
const share = (action) => () =>
  action().catch((error) => error.message).then((text) => ($("shared").textContent = text));
$("download").onclick = share(async () => {
  const { name, page } = await call("copy");
  // As HTML, a blob that was opened in a tab would run with this page's origin.
  const href = URL.createObjectURL(new Blob([page], { type: "application/octet-stream" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
  return `Downloaded ${name}.`;
});
$("mail").onclick = share(async () => `It is in the outbox, for ${(await call("mail")).to}.`);
for (const close of document.querySelectorAll(".close")) {
  close.onclick = () => close.closest("dialog").close();
}
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) send();
  else if (event.key === "Escape" && !document.querySelector("dialog[open]")) stage.focus();
});
addEventListener("hashchange", () => location.reload());

connect();
