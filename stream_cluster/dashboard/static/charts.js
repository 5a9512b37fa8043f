// The theme, and charts on uPlot that follow it and their box's size.

const FONT = "11px Inter, system-ui, sans-serif";
const CLUSTER_COLOURS = [
  "#3b82f6",
  "#f59e0b",
  "#10b981",
  "#a855f7",
  "#06b6d4",
  "#ec4899",
  "#84cc16",
  "#b8794a",
  "#6366f1",
  "#14907f",
  "#f97316",
  "#d4b106",
];
const theme = {};
const charts = [];

/** A cluster keeps its colour for life, since that depends on its id alone. */
function clusterColour(id) {
  if (id < 0) return theme.muted;
  // Hues a golden angle apart never repeat. They leave out the red of anomalies.
  return (
    CLUSTER_COLOURS[id] ??
    `oklch(${0.54 + 0.08 * (id % 4)} 0.15 ${50 + 300 * ((id * 0.381966) % 1)})`
  );
}

const faded = (colour, alpha) => colour.replace("rgb(", "rgba(").replace(")", `, ${alpha})`);

function readTheme() {
  const probe = document.body.appendChild(element("span"));
  for (const name of [
    "card",
    "line",
    "text",
    "muted",
    "accent",
    "second",
    "drift",
    "alarm",
    "land",
  ]) {
    probe.style.color = `var(--${name})`;
    theme[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  for (const chart of charts) chart.redraw();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", readTheme);
const { style: pageStyle, classList: pageClasses } = document.documentElement;

/** A browser may refuse a page its storage. The choice then lasts until it is closed. */
function storedTheme(choice) {
  try {
    if (choice) localStorage.setItem("stream-cluster theme", choice);
    return localStorage.getItem("stream-cluster theme") ?? "";
  } catch {
    return choice ?? "";
  }
}

byId("theme").addEventListener("click", () => {
  const isDark = pageStyle.colorScheme ? pageStyle.colorScheme === "dark" : prefersDark.matches;
  pageStyle.colorScheme = storedTheme(isDark ? "light" : "dark");
  readTheme();
});
pageStyle.colorScheme = storedTheme();
readTheme();

const isPrinting = () => pageClasses.contains("printing");

/** A canvas is not drawn again for the paper, so the page takes the paper's width beforehand. */
function setPrinting(isOn) {
  pageClasses.toggle("printing", isOn);
  dispatchEvent(new Event("paper"));
  for (const chart of charts) chart.plot?.setSize(chart.size());
  readTheme();
}
// Chromium also reports a change to the screen in mid-print, just before it counts the pages.
let isBeingPrinted = false;
addEventListener("beforeprint", () => setPrinting((isBeingPrinted = true)));
addEventListener("afterprint", () => setPrinting((isBeingPrinted = false)));
matchMedia("print").addEventListener("change", ({ matches }) =>
  setPrinting(matches || isBeingPrinted),
);

function axis(options) {
  return {
    font: FONT,
    stroke: () => theme.muted,
    grid: { stroke: () => theme.line, width: 1 },
    ticks: { show: false },
    values: (plot, ticks) => tickLabels(ticks),
    ...options,
  };
}

const bottomAxis = (options) => axis({ size: 24, space: 70, ...options });
const leftAxis = (options) =>
  axis({
    space: 26,
    size: (plot, labels) =>
      Math.max(56, 14 + 7 * Math.max(0, ...(labels ?? []).map((label) => label.length))),
    ...options,
  });

/** One uPlot in a box. Subclasses give `options()`, and may `paint` over it and offer a `tip`. */
class Chart {
  constructor(box) {
    this.box = box;
    this.tipBox = box.appendChild(element("div.tip"));
    this.tipBox.hidden = true;
    new ResizeObserver(() => {
      this.plot?.setSize(this.size());
      this.redraw();
    }).observe(box);
    charts.push(this);
  }

  size() {
    return { width: this.box.clientWidth, height: this.box.clientHeight };
  }

  /** uPlot fixes the kind of an axis when it is made, so a change of `timed` makes another. */
  setData(data, timed = false) {
    this.data = data;
    if (this.plot && timed === this.timed) return this.plot.setData(data);
    this.timed = timed;
    this.plot?.destroy();
    const common = {
      ...this.size(),
      padding: [10, timed ? 36 : 28, 0, 0], // room for half of the last label,
      legend: { show: false },
      cursor: { x: false, y: false, drag: { x: false }, points: { show: false } },
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
      hooks: {
        draw: [(plot) => this.paintOn(plot)],
        setCursor: [(plot) => this.showTip(plot)],
        setSelect: [(plot) => this.selected?.(plot)],
      },
    };
    this.plot = new uPlot({ ...common, ...this.options() }, data, this.box);
  }

  redraw() {
    this.plot?.setData(this.data);
  }

  streamAxis() {
    return bottomAxis(this.timed ? { values: timeLabels, space: 80 } : {});
  }

  /** `paint` works in CSS pixels from the corner of the plot, as `valToPos` and the cursor do. */
  paintOn(plot) {
    plot.ctx.save();
    plot.ctx.translate(plot.bbox.left, plot.bbox.top);
    plot.ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
    this.paint(plot.ctx, plot, plot.bbox.width / uPlot.pxRatio, plot.bbox.height / uPlot.pxRatio);
    plot.ctx.restore();
  }

  showTip(plot) {
    const { left, top } = plot.cursor;
    const text = left >= 0 && this.tip(plot, left, top);
    this.tipBox.hidden = !text;
    if (!text) return;
    this.tipBox.textContent = text;
    const x = left + plot.bbox.left / uPlot.pxRatio;
    this.tipBox.style.left = 0;
    const room = this.box.clientWidth - this.tipBox.offsetWidth;
    const beside = x > this.box.clientWidth / 2 ? -this.tipBox.offsetWidth - 12 : 12;
    Object.assign(this.tipBox.style, { left: `${clamp(x + beside, 0, room)}px`, top: `${top}px` });
  }
}

function timeLabels(plot, ticks, index, space, step) {
  // The first label has the day, since a time of day alone does not say since when.
  const [start, end] =
    step >= 28 * 86400
      ? [0, 7]
      : step >= 86400
        ? [0, 10]
        : step >= 6 * 3600
          ? [5, 16]
          : [11, step >= 60 ? 16 : 19];
  return ticks.map((tick, rank) =>
    fullClock(tick).slice(rank || end > 16 ? start : Math.min(start, 5), end),
  );
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Text above a place and to its right, or wherever else keeps it whole within the plot. */
function paintLabel(context, text, x, y, width) {
  const length = context.measureText(text).width;
  const at = [x + 7 + length > width ? x - 7 - length : x + 7, y < 16 ? y + 12 : y - 10];
  Object.assign(context, { textAlign: "left", textBaseline: "middle", lineJoin: "round" });
  Object.assign(context, { fillStyle: theme.text, strokeStyle: theme.card, lineWidth: 3 });
  context.strokeText(text, ...at);
  context.fillText(text, ...at);
}

function disc(context, x, y, radius) {
  context.moveTo(x + radius, y);
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

/** The index of the place nearest to the cursor, or -1 if none is close. */
function nearest(places, left, top, reach = 12) {
  const gaps = places
    .map(([x, y]) => Math.hypot(x - left, y - top))
    .map((gap) => (isNaN(gap) ? Infinity : gap));
  const least = Math.min(reach, ...gaps);
  return gaps.lastIndexOf(least);
}

/** A curve from zero up, with shaded `bands` of x, and one labelled `mark`. */
class LineChart extends Chart {
  constructor(box, colour, describe) {
    super(box);
    Object.assign(this, { colour, describe });
  }

  show(xs, ys, { timed = false, bands = [], mark = null, top = null, range = null } = {}) {
    Object.assign(this, { bands, mark, top, range });
    this.setData([xs, ys], timed);
  }

  options() {
    const line = {
      stroke: () => theme[this.colour],
      fill: () => faded(theme[this.colour], 0.1),
      width: 1.8,
    };
    return {
      scales: {
        x: { time: this.timed, range: (plot, low, high) => this.range ?? widened(low, high) },
        y: { range: (plot, low, high) => [0, this.top ?? (1.1 * high || 1)] },
      },
      axes: [this.streamAxis(), leftAxis()],
      series: [{}, { ...line, points: { show: (plot) => plot.data[0].length === 1 } }],
    };
  }

  paint(context, plot, width, height) {
    context.fillStyle = faded(theme.drift, 0.16);
    context.beginPath();
    for (const band of this.bands) {
      const [from, to] = band.map((x) => plot.valToPos(x, "x"));
      context.rect(Math.min(from, to - 3), 0, Math.max(to - from, 3), height);
    }
    context.fill();
    if (!this.mark) return;
    const [x, y] = [plot.valToPos(this.mark.x, "x"), plot.valToPos(this.mark.y, "y")];
    context.beginPath();
    disc(context, x, y, 5);
    context.fillStyle = theme.text;
    context.fill();
    context.font = `600 ${FONT.replace("11", "13")}`;
    paintLabel(context, this.mark.label, x, y, width);
  }

  tip(plot) {
    const index = plot.cursor.idx;
    return index != null && this.describe(plot.data[0][index], plot.data[1][index], index);
  }
}

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const widened = (low, high) => (low < high ? [low, high] : [low - 1, low + 1]);

const extent = (values) =>
  values.length ? widened(Math.min(...values), Math.max(...values)) : [0, 1];
const padded = ([low, high], share) => [low - share * (high - low), high + share * (high - low)];

/** A chart whose ranges are given, and whose marks are all painted. */
class MarkChart extends Chart {
  options() {
    return {
      scales: {
        x: { time: this.timed, range: () => this.ranges[0] },
        y: { range: () => this.ranges[1] },
      },
      axes: [this.streamAxis(), this.yAxis()],
      series: [{}, { paths: () => null, points: { show: false } }],
    };
  }

  yAxis() {
    return leftAxis({ space: 44 });
  }

  showRanges(ranges, timed) {
    this.ranges = ranges;
    this.setData(ranges, timed);
  }
}

/** A drag sets its `zoom`, and a double click ends that. A click or a tap goes to `choose`. */
class ExploredChart extends MarkChart {
  zoom = null;

  constructor(box, drag) {
    super(box);
    this.drag = { ...drag, dist: 8, setScale: false };
    box.title = "Drag to zoom, and double-click to see all";
    box.addEventListener("dblclick", () => {
      this.zoom = null;
      this.redraw();
    });
    // uPlot holds back the click that ends a drag.
    box.addEventListener("click", ({ clientX, clientY }) => {
      const { left, top } = this.plot.over.getBoundingClientRect();
      this.choose(clientX - left, clientY - top);
    });
  }

  options() {
    const cursor = { x: false, y: false, points: { show: false }, drag: this.drag };
    return { ...super.options(), cursor };
  }

  selected(plot) {
    const { left, top, width, height } = plot.select;
    if (!width || !height) return;
    const sides = { x: [left, left + width], y: [top + height, top] };
    this.zoom = Object.entries(sides).map(([scale, ends]) =>
      ends.map((end) => plot.posToVal(end, scale)),
    );
    plot.setSelect({ width: 0, height: 0 }, false);
    this.redraw();
  }
}

const FINGER = 22; // pixels within which a click or tap finds a mark
