// The charts that place marks: recent events with their centres, and the timeline of changes.

const LABELLED_CENTRES = 14;
const KINDS = ["died", "moved", "split", "merged", "born"];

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

  showRanges(ranges, timed) {
    this.ranges = ranges;
    this.setData(ranges, timed);
  }
}

const extent = (values) =>
  values.length ? widened(Math.min(...values), Math.max(...values)) : [0, 1];

/**
 * A range for the `usual` values and the `strange` ones near them: a far one would shrink all else
 * to a dot, and is drawn at the edge. It stays `before` while that fits, so the picture is calm.
 */
function steadyRange(usual, strange, before) {
  const [least, most] = extent(usual.length ? usual : strange);
  const span = most - least;
  const [low, high] = extent([
    least,
    most,
    ...strange.filter((value) => least - span < value && value < most + span),
  ]);
  const fits =
    before && before[0] <= low && high <= before[1] && span > 0.3 * (before[1] - before[0]);
  return fits ? before : [low - 0.05 * (high - low), high + 0.05 * (high - low)];
}

class Scatter extends MarkChart {
  highlighted = null;
  zoom = null;

  constructor(box) {
    super(box);
    box.addEventListener("dblclick", () => {
      this.zoom = null;
      this.redraw();
    });
  }

  options() {
    const drag = { x: true, y: true, dist: 8, setScale: false };
    return { ...super.options(), cursor: { x: false, y: false, points: { show: false }, drag } };
  }

  yAxis() {
    return leftAxis({ space: 50 });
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

  /** `x` and `y` are each a `{column, name}`. The column "order" counts the events. */
  show(view, x, y) {
    const subject = JSON.stringify([view.key, x.column, y.column]);
    const before = subject === this.subject ? this.needed : [];
    if (subject !== this.subject) this.zoom = null;
    const { labels, flags, columns } = view.points;
    const order = labels.map((label, index) => index + 1);
    Object.assign(this, {
      subject,
      labels,
      flags,
      clusters: view.clusters,
      names: [x.name, y.name],
    });
    this.points = [x, y].map(({ column }) => columns[column] ?? order);
    this.centres = [x, y].map(
      ({ column }) => view.centres[column] ?? view.clusters.map(() => order.length),
    );
    this.needed = this.points.map((values, side) => {
      const usual = values
        .filter((value, index) => !flags[index])
        .concat(this.centres[side].slice(0, view.major));
      return steadyRange(
        usual,
        values.filter((value, index) => flags[index]).concat(this.centres[side]),
        before[side],
      );
    });
    this.redraw();
  }

  redraw() {
    if (this.needed) this.showRanges(this.inProportion(this.zoom ?? this.needed), false);
  }

  /** Where the two ranges are alike, a unit is as long on both axes, so that round stays round. */
  inProportion(ranges) {
    const { width, height } = this.size();
    const pixels = [width - 70, height - 32];
    const units = ranges.map(([low, high], side) => (high - low) / pixels[side]);
    const unit = Math.max(...units);
    if (!(unit < 2.5 * Math.min(...units))) return ranges;
    return ranges.map(([low, high], side) =>
      [-1, 1].map((sign) => (low + high + sign * unit * pixels[side]) / 2),
    );
  }

  highlight(id) {
    this.highlighted = id;
    this.redraw();
  }

  paint(context, plot, width, height) {
    const inside = (value, scale, limit) => {
      const place = plot.valToPos(value, scale);
      const atEdge = Math.min(Math.max(place, 0), limit);
      return this.zoom && place !== atEdge ? NaN : atEdge; // a canvas draws nothing at NaN
    };
    const placed = ([xs, ys]) =>
      xs.map((x, index) => [inside(x, "x", width), inside(ys[index], "y", height)]);
    this.places = placed(this.points);
    this.paintEvents(context, width < 400 ? 1.6 : 2.2);
    context.beginPath();
    this.places.forEach(([x, y], index) => this.flags[index] && disc(context, x, y, 5.5));
    Object.assign(context, { strokeStyle: theme.alarm, lineWidth: 1.8, globalAlpha: 1 });
    context.stroke();
    this.paintCentres(context, placed(this.centres));
  }

  paintEvents(context, radius) {
    this.places.forEach(([x, y], index) => {
      const label = this.labels[index];
      context.globalAlpha =
        this.highlighted == null ? 0.6 : label === this.highlighted ? 0.9 : 0.08;
      context.fillStyle = this.flags[index] ? theme.alarm : clusterColour(label);
      context.beginPath();
      disc(context, x, y, label < 0 ? 0.7 * radius : radius);
      context.fill();
    });
  }

  /** The largest clusters in sight show their id, unless it would crowd that of a larger one. */
  paintCentres(context, places) {
    const font = `700 ${FONT.replace("11", "12")}`;
    Object.assign(context, { font, textAlign: "left", strokeStyle: theme.text, lineJoin: "round" });
    const named = [];
    this.clusters.forEach(({ id }, rank) => {
      const [x, y] = places[rank];
      if (isNaN(x + y) || (this.highlighted ?? id) !== id) return;
      const isClear = named.every(
        (other) => Math.abs(other.x - x) > 28 || Math.abs(other.y - y) > 16,
      );
      const isNamed = isClear && named.length < LABELLED_CENTRES;
      if (isNamed) named.push({ id, x, y });
      const size = isNamed ? 5 : 3;
      const diamond = new Path2D(
        `M${x} ${y - size}l${size} ${size} ${-size} ${size} ${-size} ${-size}z`,
      );
      Object.assign(context, { fillStyle: clusterColour(id), lineWidth: isNamed ? 1.6 : 0.8 });
      context.fill(diamond);
      context.stroke(diamond);
    });
    Object.assign(context, { fillStyle: theme.text, strokeStyle: theme.card, lineWidth: 3 });
    for (const { id, x, y } of named) {
      context.strokeText(id, x + 6, y - 9);
      context.fillText(id, x + 6, y - 9);
    }
  }

  tip(plot, left, top) {
    const index = nearest(this.places ?? [], left, top);
    if (index < 0) return false;
    const what = this.flags[index]
      ? "Anomaly"
      : this.labels[index] < 0
        ? "Noise"
        : `Cluster ${this.labels[index]}`;
    return [
      what,
      ...this.names.map((name, side) => `${name}: ${figure(this.points[side][index])}`),
    ].join("\n");
  }
}

class Timeline extends MarkChart {
  yAxis() {
    return leftAxis({ splits: () => [...KINDS.keys()], values: () => KINDS, size: 56 });
  }

  show(changes, xs, range, timed) {
    Object.assign(this, { changes, xs });
    this.showRanges([range, [-0.5, KINDS.length - 0.5]], timed);
  }

  paint(context, plot) {
    this.places = this.changes.map(({ kind }, index) => [
      plot.valToPos(this.xs[index], "x"),
      plot.valToPos(KINDS.indexOf(kind), "y"),
    ]);
    this.places.forEach(([x, y], index) => {
      Object.assign(context, {
        fillStyle: clusterColour(this.changes[index].cluster),
        strokeStyle: theme.card,
        lineWidth: 1,
      });
      context.beginPath();
      disc(context, x, y, 4);
      context.fill();
      context.stroke();
    });
  }

  tip(plot, left, top) {
    const change = this.changes[nearest(this.places ?? [], left, top)];
    return change && `${changeText(change)}\n${placeText(change)}`;
  }
}
