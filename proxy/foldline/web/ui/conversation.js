// One conversation: its whole history beside its prompt.

import { at, get, link, put, remember, remove, send } from "./api.js";
import { chart } from "./chart.js";
import { ask, button, download, field, fill, h, heading, paged, searchBox, select, stat, toast } from "./dom.js";
import { compact, count, ownerName, plural } from "./format.js";
import { earlier, message, toEnd } from "./lines.js";
import { promptParts } from "./prompt.js";

const [PAGE, PATIENCE_MS] = [30, 60];
const COMPACTIONS = { none: "sent whole", masked: "with masks", summary: "with a summary", fallback: "with excerpts" };
let lateOutline; // For the drawing that follows its arrival.

function tokensByTurn(points) {
  if (points.length < 2) return null;
  const most = Math.max(...points.map((point) => point.history_tokens));
  const series = [
    { name: "History", kind: "history", value: (point) => point.history_tokens },
    { name: "Prompt", kind: "prompt", value: (point) => point.prompt_tokens },
    // A budget far above the history would flatten both lines.
    points.some(({ budget }) => budget && budget < 10 * most) && { name: "Budget", kind: "budget", value: (point) => point.budget },
  ].filter(Boolean);
  const label = (point) => `Turn ${count(point.turn)}`;
  return chart({ title: "Tokens by turn", points, series, label, place: (point) => point.turn, tick: compact, exact: count });
}

function historyPane({ path, scope, page, outline, mayPin, redraw }) {
  const [holder, masked] = [h("div.scroll", { tabindex: 0 }), new Set(outline?.masked)];
  const load = (before, limit = PAGE, chars) => get(`${path}/transcript`, { ...scope, before, limit, chars });
  const whole = async (number) => (await load(number + 1, 1, 1e9)).data[0];
  const pin = (line) => mayPin && button(line.pinned ? "Unpin" : "Pin", async () => {
    await (line.pinned ? remove : put)(`${path}/pins/${line.number}`, scope);
    await redraw(line.number);
  }, "quiet", { "aria-label": `${line.pinned ? "Unpin" : "Pin"} message ${line.number}` });
  const draw = (line) => [
    message(line, {
      whole,
      action: pin,
      masked: masked.has(line.number),
      folded: line.number <= outline?.folded && !line.pinned,
      recalled: (outline?.recalled ?? []).filter(({ number }) => number === line.number).map(({ text }) => text),
    }),
    line.number === outline?.folded && h("div.fold", { role: "separator" }, "Fold line: what is above has left the prompt"),
  ];
  function showPage(shown, isLatest) {
    holder.turn = null;
    fill(holder, earlier(shown, load, draw), shown.data.map(draw),
      !shown.data.length && h("p.muted", "No turn has been taken yet."),
      !isLatest && later(shown.data.at(-1).number));
    return holder;
  }
  function later(last) {
    const more = async () => {
      const lines = (await load(last + PAGE + 1)).data.filter((line) => line.number > last);
      row.before(...lines.flatMap(draw).filter(Boolean));
      last += PAGE;
      if (last >= page.data.at(-1).number) row.remove();
    };
    const latest = button("Go to the latest", () => toEnd(showPage(page, true)), "quiet");
    const row = h("div.row.centre", button("Show later messages", more, "quiet"), latest);
    return row;
  }
  async function show(number) {
    const find = () => holder.querySelector(`[data-number="${number}"]`);
    const stop = number + PAGE / 2;
    if (!find()) showPage(await load(stop), stop > page.data.at(-1).number);
    holder.scrollTop = find().offsetTop - holder.clientHeight / 4;
    holder.scrollIntoView({ block: "nearest" });
    find().focus({ preventScroll: true });
  }
  const passage = (row) => h("article.message",
    h("header", h("b", row.role), button(`Go to #${row.number}`, () => show(row.number), "quiet")), h("p.text", row.text));
  const search = async (q) => !q ? toEnd(showPage(page, true)) : paged(holder,
    (offset) => get(`${path}/search`, { ...scope, q, offset }),
    (rows) => rows.length ? rows.map(passage) : h("p.muted", "No passage matches."));
  const tools = [
    outline?.folded && button("Fold line", () => show(outline.folded), "quiet"),
    outline && searchBox("Search the history", "", search),
  ];
  return { node: h("section.card.pane", h("header", h("h2", "History"), tools), showPage(page, true)), holder, show };
}

export async function conversation({ params, me, redraw, onShown, signal }) {
  const { id, owner } = params;
  const [path, scope] = [at`/conversations/${id}`, { owner, branch: params.branch }];
  const loadOutline = (before) => get(`${path}/outline`, { owner, before, limit: PAGE });
  const outlining = lateOutline ?? (params.branch ? null : loadOutline().catch((error) => error));
  lateOutline = null;
  const [details, page, turns] = await Promise.all([
    get(path, { owner }),
    get(`${path}/transcript`, { ...scope, limit: PAGE }),
    get(`${path}/turns`, scope),
  ]);

  // A long import that has taken no turn takes a while to be fitted. Its history need not wait.
  const working = new Error("Working out the prompt…");
  const outline = await Promise.race([outlining, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS, working))]);
  if (outline === working) {
    outlining.then((found) => {
      if (signal.aborted) return;
      lateOutline = found;
      redraw();
    });
  }
  const prompt = outline instanceof Error ? null : outline;
  const go = (more) => { location.hash = link("conversations", { id, owner, ...more }); };
  const redrawAt = (number) => {
    remember("conversations", { id, owner, at: number });
    return redraw();
  };
  const past = historyPane({ path, scope, page, outline: prompt, mayPin: me.write && !params.branch, redraw: redrawAt });

  const correct = async () => await ask({
    title: "Correct the summary",
    body: field("Summary", h("textarea", { name: "text", rows: 12, required: true }, prompt.summary), "Later summaries build on it."),
    verb: "Save",
    action: ({ text }) => put(`${path}/summary`, { owner }, { text, covers: prompt.summarised }),
  }) && redraw();
  const compactWith = ({ model }) => {
    const headers = me.admin ? { "X-Foldline-Upstream-Key": sessionStorage.getItem("upstream key") ?? "" } : {};
    return send(`${path}/compact`, { method: "POST", params: { owner, model }, headers });
  };
  const compactNow = async () => {
    const body = field("Model", h("input", { name: "model" }), "It writes the summary, unless the settings name one.");
    if (!await (details.model ? compactWith({}) : ask({ title: "Compact now", body, verb: "Compact", action: compactWith }))) return;
    toast("Compacted.");
    await redraw();
  };
  const exportIt = async () => download(`${id}.jsonl`, await (await send(`${path}/export`, { params: { owner } })).blob());
  const deleteIt = async () => await ask({
    title: "Delete this conversation?",
    body: h("p", `The messages, branches and summaries of “${id}” go for good.`),
    verb: "Delete",
    danger: true,
    action: () => remove(path, { owner }),
  }) && (location.hash = link("conversations"));
  const makeHead = async () => {
    await put(`${path}/head`, { owner }, { branch: params.branch });
    go();
  };

  const branchName = (it, index) => it.head ? `Head, ${plural(it.messages, "message")}`
    : `Branch ${index + 1}, ${plural(it.messages, "message")}, apart from #${it.shared + 1}`;
  const branches = details.branches.length > 1 && select(
    details.branches.map((it, index) => [it.head ? "" : it.id, branchName(it, index)]), params.branch ?? "",
    { "aria-label": "Branch", onchange: ({ target }) => go({ branch: target.value }) });
  const parts = h("div.scroll", { tabindex: 0 }, prompt
    ? promptParts(prompt, { load: loadOutline, show: past.show, correct: me.write && correct })
    : [h("p.muted", outline?.message ?? "This branch is not the head, so new turns do not follow it."),
      params.branch && me.write && h("div", button("Switch to this branch", makeHead, "primary"))]);
  onShown(() => {
    toEnd(past.holder);
    if (!prompt?.summary && !prompt?.excerpts) toEnd(parts);
    if (params.at <= details.messages) past.show(params.at * 1);
    if (outline !== working) remember("conversations", { id, ...scope });
  });

  const about = [ownerName(details.owner), details.user, details.model, `${details.api} API`].filter(Boolean).join(" · ");
  const share = prompt && Math.round((100 * prompt.tokens) / prompt.history_tokens);
  return [
    h("a.back", { href: link("conversations") }, "← Conversations"),
    heading(id, about, branches,
      me.write && details.api === "chat" && h("a.button", { href: link("chat", { id, owner }) }, "Open in chat"),
      me.write && prompt && button("Compact now", compactNow), button("Export", exportIt), me.write && button("Delete", deleteIt, "risky")),
    h("div.overview",
      prompt && h("div.card.stats",
        stat("History", count(prompt.history_tokens), `tokens in ${plural(details.messages, "message")}`),
        stat("Prompt", count(prompt.tokens), `${share || "under 1"}% of that, ${COMPACTIONS[prompt.compaction]}`),
        stat("Budget", prompt.budget ? count(prompt.budget) : "None", prompt.budget ? "tokens" : "no window is known"),
        stat("Folded", count(prompt.folded), prompt.masked.length ? `messages, and ${count(prompt.masked.length)} masked` : "messages")),
      tokensByTurn(turns.data)),
    h("div.panes", past.node, h("section.card.pane", h("header", h("h2", "What the model gets")), parts)),
  ];
}
