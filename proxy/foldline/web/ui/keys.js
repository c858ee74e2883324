import { at, get, post, remove } from "./api.js";
import { ask, badge, button, empty, field, h, heading, paged, select, table, toast } from "./dom.js";
import { when } from "./format.js";

const check = (name, label, checked) => h("label.row", h("input", { type: "checkbox", name, checked }), label);

async function create(teams) {
  let made;
  await ask({
    title: "Create a key",
    body: [
      field("Team", select(teams.map((team) => [team, team]), null, { name: "team" })),
      field("Name", h("input", { name: "name", maxlength: 256 }), "What it is for."),
      field("Tools", h("input", { name: "tools", placeholder: "All" }), "MCP tools, with commas between."),
      check("write", "May take turns and make changes", true),
      check("approve", "May decide approvals", false),
    ],
    verb: "Create",
    action: async ({ team, name, tools, write, approve }) => {
      made = await post(at`/keys`, {}, { team, name, tools: tools.match(/[^,\s]+/g), write: !!write, approve: !!approve });
    },
  });
  if (!made) return;
  const copy = navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(made.key).then(() => toast("Copied.")));
  const body = [h("p", "Only its hash is kept, so it is shown this once."), h("pre.secret", made.key), h("div", copy)];
  await ask({ title: "Your new key", body, verb: "Done", cancel: null });
}

export async function keys({ me, redraw }) {
  const about = "Teams' keys that were made here or on the command line. Those in the settings are changed there.";
  if (!me.teams.length) {
    return [heading("Keys", about), empty("There are no teams",
      h("p", "A key belongs to a team. Add one to the settings, and start Foldline again."),
      h("pre", "upstream_key: ${OPENAI_API_KEY}\nteams:\n  - name: support\n    cap: {usd: 50, per: month}"))];
  }
  const revoke = async (row) => await ask({
    title: "Revoke this key?",
    body: h("p", `${row.name || row.id} stops working within a second. The team's conversations stay.`),
    verb: "Revoke",
    danger: true,
    action: () => remove(at`/keys/${row.id}`),
  }) && redraw();
  const scope = (row) => h("div.row", badge(row.write ? "write" : "read only"), row.approve && badge("approve", "accent"),
    row.tools && badge(row.tools.join(", ") || "no tools"));
  const columns = [
    ["Key", (row) => [h("b", row.name || "Unnamed"), h("div.muted", h("code", row.id))], "main"],
    ["Team", (row) => row.team],
    ["Scope", scope, "minor"],
    ["Created", (row) => when(row.created_at), "number.minor"],
    ["", (row) => button("Revoke", () => revoke(row), "risky"), "number"],
  ];
  return [
    heading("Keys", about, button("Create a key", () => create(me.teams).then(redraw), "primary")),
    await paged(h("div"), (offset) => get(at`/keys`, { offset }),
      (rows) => rows.length ? table(columns, rows) : empty("No keys yet", h("p", "Create one for each app or agent, so that each can be revoked alone."))),
  ];
}
