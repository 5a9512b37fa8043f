// Events and their centres, on any two axes or on a map.

const LABELLED_CENTRES = 14;
const MANY_FLAGS = 0.1; // of the events: then they are the story, and frame the picture too
const MOST_RINGS = 100; // More would hide the events.
const land = new Path2D(LAND.path);

/**
 * A range for the `usual` values and the `strange` ones near them: a far one would shrink all else
 * to a dot, and is marked at the edge. It stays `before` while that fits, so the picture is calm.
 */
function steadyRange(usual, strange, before) {
  const [least, most] = extent(usual.length ? usual : strange);
  const span = most - least;
  const near = strange.filter((value) => least - span < value && value < most + span);
  const [low, high] = extent([least, most, ...near]);
  const fits =
    before && before[0] <= low && high <= before[1] && span > 0.3 * (before[1] - before[0]);
  return fits ? before : padded([low, high], 0.05);
}

class Scatter extends ExploredChart {
  highlighted = null;

  constructor(box) {
    super(box, { x: true, y: true });
  }

  /** `x` and `y` are each a `{column, name}`. The column "order" counts the events. */
  show({ key, points, clusters: all, has_clusters }, x, y) {
    const subject = JSON.stringify([key, x.column, y.column]);
    const before = subject === this.subject ? this.needed : [];
    if (subject !== this.subject) this.zoom = null;
    const { labels, flags, entities, columns, centres, major, map } = points;
    const order = labels.map((label, index) => index + 1);
    const clusters = Object.values(centres)[0]?.length ? all : []; // Some models have no centres.
    Object.assign(this, { subject, key, labels, flags, entities, clusters });
    this.hasClusters = has_clusters;
    this.names = [x.name, y.name];
    this.isMap = String(map) === String([x.column, y.column]);
    this.points = [x, y].map(({ column }) => columns[column] ?? order);
    this.centres = [x, y].map(({ column }) => centres[column] ?? clusters.map(() => order.length));
    this.needed = this.points.map((values, side) => {
      const [usual, strange] = [false, true].map((flag) =>
        values.filter((value, index) => flags[index] === flag),
      );
      if (strange.length > MANY_FLAGS * values.length) usual.push(median(strange));
      return steadyRange(
        usual.concat(this.centres[side].slice(0, major)).filter(Number.isFinite),
        strange.concat(this.centres[side]).filter(Number.isFinite),
        before[side],
      );
    });
    this.redraw();
  }

  redraw() {
    if (this.needed) this.showRanges(this.inProportion(this.zoom ?? this.needed), false);
  }

  /** On a map, or where the two ranges are alike, a unit is as long on both axes. */
  inProportion(ranges) {
    const { width, height } = this.size();
    const latitude = clamp((ranges[1][0] + ranges[1][1]) / 2, -70, 70);
    const stretch = this.isMap ? Math.cos((latitude * Math.PI) / 180) : 1;
    const pixels = [(width - 84) / stretch, height - 34];
    const units = ranges.map(([low, high], side) => (high - low) / pixels[side]);
    const unit = Math.max(...units);
    if (!(Math.min(...pixels) > 0 && (this.isMap || unit < 2.5 * Math.min(...units))))
      return ranges;
    return ranges.map(([low, high], side) =>
      [-1, 1].map((sign) => (low + high + sign * unit * pixels[side]) / 2),
    );
  }

  yAxis() {
    const isLatitude = (tick) => !this.isMap || Math.abs(tick) <= 90;
    const values = (plot, ticks) =>
      tickLabels(ticks).map((label, index) => (isLatitude(ticks[index]) ? label : ""));
    return leftAxis({ space: 44, values });
  }

  highlight(id) {
    if (id === this.highlighted) return;
    this.highlighted = id;
    this.redraw();
  }

  paint(context, plot, width, height) {
    // A mark beyond the chart stands at the edge, with the angle towards its true place.
    const placed = ([xs, ys]) =>
      xs.map((value, index) => {
        if (value == null || ys[index] == null) return [NaN, NaN]; // where a canvas draws nothing
        const [x, y] = [plot.valToPos(value, "x"), plot.valToPos(ys[index], "y")];
        if (x === clamp(x, 0, width) && y === clamp(y, 0, height)) return [x, y];
        const edge = [clamp(x, 7, width - 7), clamp(y, 7, height - 7)];
        return this.zoom ? [NaN, NaN] : [...edge, Math.atan2(y - edge[1], x - edge[0])];
      });
    this.places = placed(this.points);
    this.centrePlaces = placed(this.centres);
    if (this.isMap) this.paintLand(context, plot, width, height);
    this.paintEvents(context, (width < 400 ? 1.6 : 2.2) + (this.places.length < 400));
    this.paintCentres(context, width);
    const beyond = [this.places, this.centrePlaces].map(
      (places) => places.filter((place) => place.length > 2).length,
    );
    const parts = ["event", "centre"].flatMap((noun, i) =>
      beyond[i] ? counted(beyond[i], noun) : [],
    );
    byId("off-chart").hidden = !parts.length;
    byId("off-chart").textContent = `${parts.join(" and ")} off the chart`;
  }

  paintLand(context, plot, width, height) {
    const [x, y] = [plot.valToPos(0, "x"), plot.valToPos(0, "y")];
    const [east, north] = [plot.valToPos(1, "x") - x, plot.valToPos(1, "y") - y];
    const world = new Path2D();
    const [across, up] = [east, north].map((pixels) => pixels / LAND.stepsInADegree);
    for (const turn of [-360, 0, 360])
      world.addPath(land, new DOMMatrix([across, 0, 0, up, x + turn * east, y]));
    context.save();
    context.clip(new Path2D(`M0 0h${width}v${height}H0z`));
    Object.assign(context, { fillStyle: theme.land, strokeStyle: faded(theme.muted, 0.6) });
    Object.assign(context, { lineWidth: 0.7, globalAlpha: 0.8 });
    context.fill(world, "evenodd");
    context.stroke(world);
    context.restore();
  }

  paintEvents(context, radius) {
    this.places.forEach(([x, y, angle], index) => {
      const label = this.labels[index];
      context.globalAlpha =
        this.highlighted == null ? 0.6 : label === this.highlighted ? 0.9 : 0.08;
      const colour = this.hasClusters ? clusterColour(label) : theme.accent;
      context.fillStyle = this.flags[index] ? theme.alarm : colour;
      context.beginPath();
      if (angle == null) disc(context, x, y, label < 0 ? 0.7 * radius : radius);
      else arrow(context, x, y, angle);
      context.fill();
    });
    context.globalAlpha = 1;
    if (this.flags.filter(Boolean).length > MOST_RINGS) return;
    context.beginPath();
    this.places.forEach(
      ([x, y, angle], index) => this.flags[index] && angle == null && disc(context, x, y, 5.5),
    );
    Object.assign(context, { strokeStyle: theme.alarm, lineWidth: 1.8 });
    context.stroke();
  }

  /** The largest clusters in sight show their id, unless it would crowd that of a larger one. */
  paintCentres(context, width) {
    const font = `700 ${FONT.replace("11", "12")}`;
    Object.assign(context, { font, strokeStyle: theme.text, lineJoin: "round" });
    const named = [];
    this.clusters.forEach(({ id }, rank) => {
      const [x, y, angle] = this.centrePlaces[rank];
      if (isNaN(x + y) || (this.highlighted ?? id) !== id) return;
      const isClear = named.every(
        (other) => Math.abs(other.x - x) > 28 || Math.abs(other.y - y) > 16,
      );
      const isNamed = isClear && (named.length < LABELLED_CENTRES || angle != null);
      if (isNamed) named.push({ text: angle == null ? id : `${id}, off the chart`, x, y });
      const size = isNamed ? 5 : 3;
      Object.assign(context, { fillStyle: clusterColour(id), lineWidth: isNamed ? 1.6 : 0.8 });
      context.beginPath();
      if (angle == null) polygon(context, x, y, size, [0, 0.5, 1, 1.5]);
      else arrow(context, x, y, angle);
      context.fill();
      context.stroke();
    });
    for (const { text, x, y } of named) paintLabel(context, text, x, y, width);
  }

  /** A centre comes before the events that lie under it. */
  markAt(left, top, reach) {
    const rank = nearest(this.centrePlaces ?? [], left, top, reach / 2);
    if (rank >= 0) {
      const { id } = this.clusters[rank];
      return { id, what: `Centre of cluster ${id}`, values: this.centres.map((of) => of[rank]) };
    }
    const index = nearest(this.places ?? [], left, top, reach);
    if (index < 0) return null;
    const [id, entity] = [this.labels[index], this.entities?.[index]];
    const usual = !this.hasClusters ? "Event" : id < 0 ? "Noise" : `Cluster ${id}`;
    const kind = this.flags[index] ? "Anomaly" : usual;
    const what = entity == null ? kind : `${isolated(entity)}\n${kind}`;
    return { id, what, values: this.points.map((of) => of[index]) };
  }

  tip(plot, left, top) {
    const mark = this.markAt(left, top, 12);
    const line = (value, side) => `${isolated(this.names[side])}: ${precise(value)}`;
    return mark && [mark.what, ...mark.values.map(line)].join("\n");
  }

  choose(left, top) {
    const id = this.markAt(left, top, FINGER)?.id;
    if (id >= 0) choose({ key: this.key, cluster: id });
  }
}

/** Its corners are given in half turns. */
function polygon(context, x, y, size, corners, angle = 0) {
  for (const corner of corners.map((turns) => angle + turns * Math.PI))
    context.lineTo(x + size * Math.cos(corner), y + size * Math.sin(corner));
  context.closePath();
}

const arrow = (context, x, y, angle) => polygon(context, x, y, 7, [0, 0.78, 1.22], angle);
