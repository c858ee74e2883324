import { at, get, link, post } from "./api.js";
import { ask, badge, button, empty, field, h, heading, paged, table } from "./dom.js";
import { ownerName, when } from "./format.js";

const KINDS = { tool_call: "Tool call", request: "Request", task: "Pause point" };
const COLOURS = { approved: "accent", rejected: "bad" };
const POLL_MS = 2000;

export async function approvals({ me, signal, redraw }) {
  const load = () => get(at`/approvals`, { status: "pending", limit: 50 });
  const decide = (row, approved, reason = "") => post(at`/approvals/${row.id}`, { owner: row.owner }, { approved, reason });
  const reject = async (row) => await ask({
    title: "Reject this?",
    body: field("Reason", h("textarea", { name: "reason", rows: 3, maxlength: 4000 }), "The model or agent is told, so that it can offer something else."),
    verb: "Reject",
    danger: true,
    action: ({ reason }) => decide(row, false, reason),
  }) && redraw();
  const from = (row) => [
    [ownerName(row.owner), row.agent_id, row.user].filter(Boolean).join(" · "), " · ", when(row.created_at),
    row.conversation_id && [" · ", h("a", { href: link("conversations", { q: row.conversation_id }) }, row.conversation_id)],
  ];
  const card = (row) => h("article.card.approval",
    h("div.row", badge(KINDS[row.kind], "warn"), h("h2.text", row.tool ?? row.description)),
    (row.tool || row.result) && h("pre", { tabindex: 0 }, row.tool ? row.arguments_text : row.result),
    h("div.row.apart", h("span.muted", from(row)), me.approve
      ? h("div.row", button("Reject", () => reject(row), "risky"), button("Approve", () => decide(row, true).then(redraw), "primary"))
      : h("small", "This key may not decide.")));
  const columns = [
    ["Earlier", (row) => [h("b.line", row.tool ?? row.description), h("div.muted.line", row.reason || row.arguments_text)], "main"],
    ["Decision", (row) => badge(row.status, COLOURS[row.status])],
    ["By", (row) => row.decided_by, "minor"],
    ["When", (row) => when(row.decided_at ?? row.created_at), "number.minor"],
  ];
  const [pending, earlier] = await Promise.all([load(), paged(h("div"), (offset) => get(at`/approvals`, { offset, limit: 100 }), (rows) => {
    const decided = rows.filter((row) => row.status !== "pending");
    return decided.length && table(columns, decided);
  })]);

  // The oldest stay on top, so that a new one never moves a button under the pointer.
  const ids = (page) => String(page.data.map((row) => row.id));
  const problem = h("p.problem", { role: "alert" });
  const timer = setInterval(async () => {
    if (document.hidden || document.querySelector("dialog")) return;
    try {
      if (ids(await load()) !== ids(pending)) redraw();
      problem.textContent = "";
    } catch (error) {
      problem.textContent = `This list may be out of date. ${error.message}`;
    }
  }, POLL_MS);
  signal.aborted ? clearInterval(timer) : signal.addEventListener("abort", () => clearInterval(timer));
  return [
    heading("Approvals", "Tool calls, requests and pause points that wait for a person."),
    problem,
    pending.data.length ? pending.data.toReversed().map(card) : empty("Nothing awaits approval",
      h("p", "To hold a tool's calls for a decision, name it in the settings."), h("pre", 'approvals: {tools: [refund, "delete_*"]}')),
    pending.has_more && h("p.muted", "More are waiting, and will show as these are decided."),
    earlier,
  ];
}
