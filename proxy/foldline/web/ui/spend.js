import { at, get, link, send } from "./api.js";
import { chart } from "./chart.js";
import { badge, button, download, empty, h, heading, select, stat, table } from "./dom.js";
import { compact, count, dollars, ownerName } from "./format.js";

const DAY_MS = 86_400_000;
const PERIODS = ["7", "31", "90"];
const dayOf = (ms) => new Date(ms).toISOString().slice(0, 10);

function cap({ team, usd, per, spent_usd }) {
  const share = usd ? spent_usd / usd : 1;
  const kind = share >= 0.98 ? "bad" : share >= 0.8 ? "warn" : "accent";
  const period = per === "day" ? "today" : per ? `this ${per}` : "in all";
  return h("div.cap",
    h("div.row.apart", h("b", team), h("span.row", `${dollars(spent_usd)} of ${dollars(usd)} ${period}`, badge(`${Math.floor(100 * share)}%`, kind))),
    h(`progress.${kind}`, { max: 1, value: Math.min(share, 1), "aria-label": `${team}'s cap` }));
}

function breakdown(title, name, rows) {
  return table([
    [title, name, "main"],
    ["Calls", (row) => count(row.calls), "number.minor"],
    ["Spent", (row) => dollars(row.usd), "number"],
    ["Net saving", (row) => dollars(row.saved_usd), "number"],
  ], rows);
}

export async function spend({ params }) {
  const days = PERIODS.includes(params.days) ? params.days : "31";
  const dates = Array.from({ length: days }, (_, index) => dayOf(Date.now() - (days - 1 - index) * DAY_MS));
  const usage = (by) => get(at`/usage`, { by, since: dates[0], limit: 100 });
  const [byDay, byTeam, byModel, caps] = await Promise.all([usage("day"), usage("team"), usage("model"), get(at`/caps`)]);
  const csv = async () => {
    const params = { by: "day,team,model,purpose", since: dates[0], format: "csv" };
    download("usage.csv", await (await send(at`/usage`, { params })).blob());
  };
  const top = heading("Spend", "Turns, summaries and facts, by UTC day.",
    select(PERIODS.map((each) => [each, `Last ${each} days`]), days,
      { "aria-label": "Period", onchange: ({ target }) => { location.hash = link("spend", { days: target.value }); } }),
    button("Download CSV", csv));
  const capped = caps.data.length && h("section.card", h("h2", "Caps"), caps.data.map(cap));
  if (!byDay.data.length) {
    return [top, capped, empty("Nothing spent in this period", h("p", "Each turn that passes through Foldline is entered here."))];
  }
  const sum = (name) => byDay.data.reduce((total, row) => total + row[name], 0);
  const spent = new Map(byDay.data.map((row) => [row.day, row.usd]));
  return [
    top,
    h("div.overview",
      h("div.card.stats",
        stat("Spent", dollars(byDay.usd), byDay.usd ? `over ${days} days` : "no model used has a price"),
        stat("Net saving", dollars(byDay.saved_usd), "against whole histories"),
        stat("Model calls", count(sum("calls"))),
        stat("Prompt tokens", compact(sum("prompt_tokens")), `${compact(sum("cached_tokens"))} of them cached`)),
      chart({ title: "Spend by day", points: dates, place: (day) => Date.parse(day) / DAY_MS, label: (day) => day, tick: (usd) => `$${+usd.toPrecision(2)}`,
        exact: dollars, series: [{ name: "Spent", kind: "bars", value: (day) => spent.get(day) ?? 0 }] })),
    capped,
    h("div.panes", breakdown("Team", (row) => ownerName(row.team), byTeam.data), breakdown("Model", (row) => row.model, byModel.data)),
    breakdown("Day", (row) => row.day, byDay.data.toReversed()),
    h("p.muted", "The saving is an estimate: the same turns with their whole history and the provider's cache, less what was paid."),
  ];
}
