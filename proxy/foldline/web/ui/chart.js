// Line and bar charts, drawn again whenever their width changes. The arrow keys and the pointer read out their values.

import { fill, h, svg } from "./dom.js";

const [HEIGHT, LEFT, TOP, BOTTOM] = [170, 52, 10, 22];

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

/** A series is {name, kind, value(point)}. Its kind is its class, and "bars" draws bars. */
export function chart({ title, points, place, label, series, tick, exact }) {
  const [plot, legend] = [h("div.plot", { tabindex: 0, role: "img", "aria-label": title }), h("div.legend")];
  const most = roundUp(Math.max(...series.flatMap(({ value }) => points.map((point) => value(point) ?? 0))) || 1);
  const hasBars = series.some(({ kind }) => kind === "bars");
  const [first, last] = [place(points[0]) - hasBars / 2, place(points.at(-1)) + hasBars / 2];
  const cursor = svg("line", { class: "cursor", y1: TOP, y2: HEIGHT - BOTTOM });
  const y = (value) => TOP + (1 - value / most) * (HEIGHT - TOP - BOTTOM);
  let [x, chosen] = [() => 0, points.length - 1];

  function choose(index) {
    const point = points[(chosen = Math.max(0, Math.min(index, points.length - 1)))];
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, x(point));
    fill(legend, h("strong", label(point)), series.map(({ name, kind, value }) =>
      value(point) != null && h("span", h(`i.${kind}`), `${name} `, h("b", exact(value(point))))));
  }

  function drawn({ kind, value }, width) {
    const known = points.filter((point) => value(point) != null);
    const bar = Math.max(1, Math.min(28, (0.7 * (width - LEFT)) / points.length));
    if (kind === "bars") {
      return known.map((it) => svg("rect", {
        class: kind, x: x(it) - bar / 2, width: bar, rx: 2, y: y(value(it)), height: y(0) - y(value(it)),
      }));
    }
    const steps = known.map((it) => `${x(it).toFixed(1)},${y(value(it)).toFixed(1)}`);
    return known.length && svg("path", { class: kind, d: `M${steps[0]}L${steps.join("L")}` });
  }

  new ResizeObserver(([{ contentRect: { width } }]) => {
    x = (point) => LEFT + (last > first ? (place(point) - first) / (last - first) : 0.5) * (width - LEFT - 4);
    const level = (value) => [svg("line", { x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, tick(value))];
    fill(plot, svg("svg", { width, height: HEIGHT }, [0, most / 2, most].map(level), cursor,
      svg("text", { x: LEFT, y: HEIGHT - 4 }, label(points[0])),
      svg("text", { x: width, y: HEIGHT - 4, "text-anchor": "end" }, label(points.at(-1))),
      series.map((each) => drawn(each, width))));
    choose(chosen);
  }).observe(plot);
  plot.addEventListener("pointermove", ({ clientX }) => {
    const gaps = points.map((point) => Math.abs(x(point) + plot.getBoundingClientRect().left - clientX));
    choose(gaps.indexOf(Math.min(...gaps)));
  });
  plot.addEventListener("keydown", ({ key }) => choose(chosen + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0)));
  choose(chosen);
  return h("section.card.chart", h("div.row.apart", h("h2", title), legend), plot);
}
