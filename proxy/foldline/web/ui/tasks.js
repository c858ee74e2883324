import { at, get, link, post, remove } from "./api.js";
import { ask, badge, button, empty, field, h, heading, paged, select } from "./dom.js";
import { ownerName, plural, when } from "./format.js";

const COLUMNS = { pending: "Pending", in_progress: "In progress", blocked: "Blocked", failed: "Failed", complete: "Complete" };

export async function tasks({ me, redraw }) {
  let total = 0;
  const drop = async (task) => await ask({
    title: "Delete this task?",
    body: h("p.text", task.description.slice(0, 300)),
    verb: "Delete",
    danger: true,
    action: () => remove(at`/tasks/${task.id}`, { owner: task.owner }),
  }) && redraw();
  const retry = (task) => post(at`/tasks/${task.id}/retry`, { owner: task.owner }, {}).then(redraw);
  const pause = ({ approval }) => approval === "pending"
    ? h("a.badge.warn", { href: link("approvals") }, "awaits approval")
    : badge(approval ?? "pause point", { approved: "accent", rejected: "bad" }[approval]);
  const card = (task) => h("article.card.task",
    h("p.text", task.description),
    task.result && h("p.text.muted", task.result),
    (task.pause_point || task.depends_on.length) && h("div.row", task.pause_point && pause(task),
      task.depends_on.length && badge(`after ${plural(task.depends_on.length, "task")}`)),
    h("small", me.admin && `${ownerName(task.owner)} · `, task.agent_id && `${task.agent_id} · `, when(task.claimed_at ?? task.created_at),
      task.lapses_at && [" · lapses ", when(task.lapses_at)]),
    me.write && h("div.row", (task.status === "failed" || task.approval === "rejected") && button("Retry", () => retry(task), "quiet"),
      button("Delete", () => drop(task), "quiet")));
  const column = async ([status, title]) => h("section", { "aria-label": title }, h("h2", title),
    await paged(h("div.stack"), (offset) => get(at`/tasks`, { status, offset, limit: 25 }), (rows) => {
      total += rows.length;
      return rows.length ? rows.map(card) : h("p.muted", "None");
    }));
  const add = async () => await ask({
    title: "Add a task",
    body: [
      me.admin && me.teams.length && field("Team", select(me.teams.map((team) => [team, team]), null, { name: "owner" })),
      field("Description", h("textarea", { name: "description", rows: 4, required: true }),
        me.admin && !me.teams.length && "Only agents with the admin key will see it. To give it to others, sign in with their key."),
      h("label.row", h("input", { type: "checkbox", name: "pause" }), "A person must approve its result"),
    ],
    verb: "Add",
    action: ({ owner, description, pause }) => post(at`/tasks`, { owner }, { description, pause_point: !!pause }),
  }) && redraw();
  const board = await Promise.all(Object.entries(COLUMNS).map(column));
  return [
    heading("Tasks", "The work that agents share.", button("Refresh", redraw), me.write && button("Add a task", add, "primary")),
    total ? h("div.board", board) : empty("No tasks yet",
      h("p", "Add one, or point an agent's MCP client here and have it call ", h("code", "create_task"), "."),
      h("pre", String(new URL("mcp", location.href)))),
  ];
}
