// A key's history chart: its steps, its zoom, and y axes that fit what is in view. See history_chart.py.
"use strict";

const CONFIG = { responsive: true, displayModeBar: false, showTips: false, doubleClick: false };

// Plotly would shift a number into the reader's time zone, so times go to it as text.
const toText = (x) => (x === null ? null : new Date(x).toISOString().slice(0, -1));
const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 10 });

function plot(element, data, layout, template) {
  const isDate = layout.xaxis?.type === "date";
  const traces = data.map((trace) => (isDate ? { ...trace, x: trace.x.map(toText) } : trace));
  element.style.height = `${layout.height}px`;
  // Plotly never hears of a touch, so that a swipe scrolls the page. A tap still comes as a click.
  element.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  return Plotly.newPlot(element, structuredClone(traces), { ...structuredClone(layout), template }, CONFIG);
}

class HistoryChart {
  constructor(element, figure, template, onZoom) {
    Object.assign(this, { element, figure, template, onZoom });
    this.isDate = figure.layout.xaxis.type === "date";
    const xs = [...figure.edges, ...figure.data.flatMap((trace) => trace.x ?? [])];
    const stretches = figure.layout.shapes.filter((shape) => shape.type === "rect");
    const [first, lastStart] = extremes([...xs, ...stretches.map(({ x0 }) => x0)]);
    // A silence that never ends would squash all that came before it.
    const [, lastEnd] = extremes([lastStart, ...stretches.map(({ x1 }) => x1)]);
    const last = Math.min(lastEnd, lastStart + (lastStart - first) / 8);
    const margin = figure.edges.length && last > first ? 0 : (last - first) / 50 || (this.isDate ? 6e5 : 1);
    this.whole = this.range = [first - margin, last + margin];
  }

  async draw(range, chosen) {
    const data = this.figure.data.flatMap((trace) => this.expand(trace));
    const layout = structuredClone(this.figure.layout);
    for (const [path, value] of Object.entries(this.view(range, chosen))) {
      const [part, name] = path.split(".");
      name ? (layout[part][name] = value) : (layout[part] = value);
    }
    await plot(this.element, data, layout, this.template);
    this.element.on("plotly_doubleclick", () => this.onZoom(this.whole));
    this.element.addEventListener("dblclick", () => this.onZoom(this.whole));
    this.element.on("plotly_relayout", (change) => {
      const dragged = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      if (!dragged.includes(undefined)) this.onZoom(dragged.map((end) => this.parse(end)));
    });
  }

  show(range, chosen) {
    return Plotly.relayout(this.element, this.view(range, chosen));
  }

  format(x) {
    return this.isDate ? toText(x) : x;
  }

  parse(text) {
    if (!this.isDate) return Number(text);
    const [day, time = "00"] = String(text).split(/[ T]/);
    return Date.parse(`${day}T${time.includes(":") ? time : `${time}:00`}Z`);
  }

  // The range scaled about its middle and moved by a share of its width. It stays within the whole.
  moved(scale, shift) {
    const [from, to] = this.range;
    const [first, last] = this.whole;
    const width = Math.min(Math.max((to - from) * scale, 4), last - first);
    const start = Math.min(Math.max((from + to - width) / 2 + shift * width, first), last - width);
    return [start, start + width];
  }

  // The layout's changes that show `range`, with the span `chosen` outlined.
  view(range, chosen) {
    const wanted = range && [Math.max(range[0], this.whole[0]), Math.min(range[1], this.whole[1])];
    this.range = wanted && wanted[0] < wanted[1] ? wanted : this.whole;
    const shapes = [...this.figure.layout.shapes];
    if (chosen) {
      const place = { x0: chosen[0], x1: chosen[1], yref: "paper", y0: 0, y1: 1 };
      shapes.push({ type: "rect", name: "chosen", ...place, line: { color: "#d1342f", width: 2 }, layer: "below" });
    }
    const changes = {
      "xaxis.range": this.range.map((x) => this.format(x)),
      shapes: shapes.map((shape) =>
        shape.type === "rect" ? { ...shape, x0: this.format(shape.x0), x1: this.format(shape.x1) } : shape,
      ),
    };
    for (const axis of new Set(this.figure.data.map((trace) => trace.yaxis))) {
      const name = axis.replace("y", "yaxis");
      const fitted = this.figure.layout[name].range ?? this.fit(axis, this.figure.layout[name]);
      if (fitted) changes[`${name}.range`] = fitted;
    }
    return changes;
  }

  // The values in view, and as much of the band as does not squash them.
  fit(axis, settings) {
    const traces = this.figure.data.filter((trace) => trace.yaxis === axis);
    const levels = this.figure.layout.shapes.filter((shape) => shape.yref === axis).map((shape) => shape.y0);
    const values = traces.filter((trace) => !trace.band).flatMap((trace) => this.inView(trace));
    const band = traces.filter((trace) => trace.band).flatMap((trace) => this.inView(trace));
    const fromZero = settings.rangemode === "tozero";
    let [low, high] = extremes([...values, ...levels, ...(fromZero ? [0] : [])]);
    if (low > high) return null;
    const reach = (high - low) * (this.range === this.whole ? 0.25 : 1) || Infinity;
    const [bandLow, bandHigh] = extremes([...band, low, high]);
    [low, high] = [Math.max(bandLow, low - reach), Math.min(bandHigh, high + reach)];
    const margin = 0.08 * (high - low) || Math.abs(high) / 10 || 1;
    return [fromZero ? 0 : low - margin, high + margin];
  }

  inView(trace) {
    const [from, to] = this.range;
    if (trace.x) return trace.y.filter((_, i) => trace.x[i] >= from && trace.x[i] <= to);
    const isSeen = (_, i) => this.figure.edges[i] < to && this.end(i) > from;
    return (trace.between ?? [trace.steps]).flatMap((values) => values.filter(isSeen));
  }

  end(step) {
    return this.figure.breaks[step] ?? this.figure.edges[step + 1];
  }

  // A closed outline for each unbroken run of steps, and unseen points that answer the pointer.
  expand({ between, steps, band, ...trace }) {
    if (trace.x) return [trace];
    const [low, high] = between ?? [steps, steps];
    const { edges, breaks } = this.figure;
    const points = [];
    let [lower, upper] = [[], []];
    for (let i = 0; i < low.length; i++) {
      const isKnown = low[i] !== null && high[i] !== null;
      if (isKnown) {
        upper.push([edges[i], high[i]], [this.end(i), high[i]]);
        lower.push([edges[i], low[i]], [this.end(i), low[i]]);
      }
      if (upper.length && (!isKnown || i in breaks || i === low.length - 1)) {
        points.push(upper, between ? lower.reverse() : [], [[null, null]]);
        [lower, upper] = [[], []];
      }
    }
    const outline = points.flat();
    const drawn = { ...trace, x: outline.map(([x]) => x), y: outline.map(([, y]) => y), hoverinfo: "skip" };
    if (between) drawn.fill = "toself";
    if (band) return [{ ...drawn, line: { width: 0, simplify: false } }];
    const normal = this.figure.data.find((other) => other.band && other.yaxis === trace.yaxis)?.between;
    const span = (a, b) => (a === b ? digits.format(a) : `${digits.format(a)} to ${digits.format(b)}`);
    const hovertext = low.map(
      (_, i) => span(low[i], high[i]) + (normal?.[0][i] == null ? "" : `<br>normal: ${span(normal[0][i], normal[1][i])}`),
    );
    const x = low.map((_, i) => (this.isDate ? (edges[i] + this.end(i)) / 2 : edges[i]));
    return [drawn, { x, y: high, yaxis: trace.yaxis, hovertext, hoverinfo: "text", line: { width: 0 } }];
  }
}

function extremes(values) {
  const widen = ([low, high], value) => (value === null ? [low, high] : [Math.min(low, value), Math.max(high, value)]);
  return values.reduce(widen, [Infinity, -Infinity]);
}
