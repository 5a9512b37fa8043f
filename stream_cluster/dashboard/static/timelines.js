// The charts that run along the stream: readings with their incidents, and changes to clusters.

const KINDS = ["died", "changed", "split", "merged", "born"];
const rowOf = (kind) => KINDS.indexOf(["moved", "widened"].includes(kind) ? "changed" : kind);
const MOST_PASSES = 5;

/**
 * Whether times place the stretches well. They do not if each covers much of the whole run, or if
 * the input goes over the same times again and again, as one that is sorted by entity does.
 */
function isTimed({ times: [firsts, lasts] }, incidents) {
  if (!firsts.length) return incidents.length > 0 && incidents.every(({ began }) => began != null);
  const whole = Math.max(...lasts) - Math.min(...firsts);
  const travel = firsts.slice(1).reduce((sum, first, i) => sum + Math.abs(first - firsts[i]), 0);
  const length = median(lasts.map((last, i) => last - firsts[i]));
  return firsts[0] != null && length < whole / 10 && travel < MOST_PASSES * whole;
}

/** The lowest and highest readings of each stretch. Incidents are shaded, with what was expected. */
class ReadingsChart extends ExploredChart {
  constructor(box) {
    super(box, { x: true, y: false });
  }

  /** A feature is its name and ranges. A silence that still lasts is drawn up to `now`. */
  show(key, readings, [name, [lows, highs]], incidents, chosen, now) {
    const timed = isTimed(readings, incidents);
    const subject = JSON.stringify([key, timed]);
    if (subject !== this.subject) this.zoom = null;
    Object.assign(this, { subject, name, chosen, isTimed: timed });
    const [firsts, lasts] = timed ? readings.times : readings.places;
    this.stretches = lows
      .map((low, i) => ({ from: firsts[i], to: lasts[i], low, high: highs[i] }))
      .map((stretch) => ({ ...stretch, x: (stretch.from + stretch.to) / 2 }))
      .filter(({ low }) => low != null)
      .sort((a, b) => a.x - b.x);
    this.isOverview = key === undefined;
    this.marks = incidents.map((incident) => {
      const { news, began, last, start, end, silent_since } = incident;
      const isOwn = ({ features }) => features[0]?.name === name;
      const cause = [incident.cause, ...news].find(isOwn) ?? incident.cause;
      const until = silent_since == null ? last : Math.max(last, now);
      const [x, ...span] = timed ? [cause.time, began, until] : [cause.events, start, end];
      return { incident, x, span, ...this.figuresOf(cause, incident.score, x) };
    });
    // An incident that is only a silence has its ends. Of any other, one moment is known.
    this.silences = (timed ? incidents : []).flatMap(({ flagged, began, last, news }) =>
      flagged
        ? news.flatMap(({ score, time }) => (score == null ? [[time, time]] : []))
        : [[began, last]],
    );
    // A silence may be noticed long after the last reading. It is then marked at the edge.
    const [first, last] = firsts.length
      ? padded(extent([...firsts, ...lasts]), 0.2)
      : [-1e99, 1e99];
    const xs = [...firsts, ...lasts, ...this.marks.flatMap(({ span }) => span)];
    this.whole = extent(xs.filter(Number.isFinite).map((x) => clamp(x, first, last)));
    this.redraw();
  }

  /** An incident that is about another feature, or about a spread or a rate, sits on the curve. */
  figuresOf(cause, score, x) {
    if (!cause.features.length) return {};
    if (this.isOverview) return { value: Math.log10(score) };
    const { value, expected } = cause.features.find(({ name }) => name === this.name) ?? {};
    const stretch = this.stretches.find((one) => one.x >= x) ?? this.stretches.at(-1);
    const isAmong = (side) => this.stretches.some(side);
    const isReading = isAmong(({ low }) => low <= value) && isAmong(({ high }) => value <= high);
    if (!stretch || isReading) return { value, expected };
    return { value: (stretch.low + stretch.high) / 2 };
  }

  /** Scores are too unlike for an even scale, so the overview has their powers of ten. */
  yAxis() {
    const powers = (ticks) =>
      ticks.map((tick) => (Number.isInteger(tick) ? compact(10 ** tick) : ""));
    const values = (plot, ticks) => (this.isOverview ? powers(ticks) : tickLabels(ticks));
    return leftAxis({ space: 30, values });
  }

  redraw() {
    if (!this.whole) return;
    const [from, to] = this.zoom?.[0] ?? padded(this.whole, 0.012);
    const ys = [...this.stretches, ...this.marks]
      .filter(({ x }) => from <= x && x <= to)
      .flatMap(({ low, high, value, expected }) => [low, high, value, expected]);
    if (this.isOverview) ys.push(0, 1);
    this.showRanges([[from, to], padded(extent(ys.filter(Number.isFinite)), 0.08)], this.isTimed);
  }

  paint(context, plot, width, height) {
    const [xOf, yOf] = ["x", "y"].map(
      (scale) => (value) => (Number.isFinite(value) ? plot.valToPos(value, scale) : NaN),
    );
    // A silence has no value, and is marked at the top.
    this.places = this.marks.map(({ x, value }) => [
      xOf(this.zoom || x == null ? x : clamp(x, ...this.whole)),
      yOf(value) || 9,
    ]);
    context.clip(new Path2D(`M0 0h${width}v${height}H0z`));
    this.marks.forEach(({ incident, span }, index) => {
      const [from, to] = span.map(xOf).sort((a, b) => a - b);
      const isChosen = incident.id === this.chosen;
      const [top, depth] = this.isOverview ? [this.places[index][1] - 2, 4] : [0, height];
      context.fillStyle = faded(theme.alarm, isChosen || this.isOverview ? 0.3 : 0.14);
      if (isChosen || incident.flagged !== 1)
        context.fillRect(from - 1.5, top, to - from + 3, depth);
    });
    Object.assign(context, { fillStyle: faded(theme.accent, 0.35), strokeStyle: theme.accent });
    Object.assign(context, { lineWidth: 1, lineJoin: "round", lineCap: "round" });
    for (const run of this.unbrokenRuns()) {
      context.beginPath();
      context.moveTo(xOf(run[0].x) - 0.5, yOf(run[0].high));
      for (const { x, high } of run) context.lineTo(xOf(x), yOf(high));
      for (const { x, low } of run.toReversed()) context.lineTo(xOf(x), yOf(low));
      context.fill();
      context.stroke();
    }
    this.marks.forEach((mark, index) =>
      this.paintMark(context, mark, ...this.places[index], yOf(mark.expected), width),
    );
  }

  /** A ring that grows with the count of flags, and a dash at the height that was `usual`. */
  paintMark(context, { incident, x: place, value, expected }, x, y, usual, width) {
    const isChosen = incident.id === this.chosen;
    context.globalAlpha = isChosen || incident.flagged !== 1 || this.marks.length < 40 ? 1 : 0.5;
    Object.assign(context, { strokeStyle: theme.alarm, lineWidth: isChosen ? 2.6 : 1.6 });
    context.beginPath();
    const size = isChosen ? 7 : Math.min(2.5 + Math.log10(incident.flagged || 10) * 1.5, 6);
    const beyond = place - clamp(place, ...this.whole);
    if (beyond) arrow(context, x, y, beyond > 0 ? 0 : Math.PI);
    else if (incident.cause.features.length) disc(context, x, y, size);
    else context.rect(x - size, y - size, 2 * size, 2 * size);
    context.stroke();
    if (isNaN(usual)) return;
    context.strokeStyle = theme.text;
    context.stroke(new Path2D(`M${x - 4} ${usual}h8`));
    if (!isChosen) return;
    context.font = `600 ${FONT}`;
    paintLabel(context, `expected ${figuresFor([value, expected])(expected)}`, x, usual, width);
  }

  /** No line is drawn across a silence, whether it lies between two stretches or within one. */
  unbrokenRuns() {
    const steps = this.stretches.slice(1).map(({ x }, index) => x - this.stretches[index].x);
    const limit = Math.max(4 * median(steps), (this.whole[1] - this.whole[0]) / 100);
    const gapIn = (from, to) => {
      const known = this.silences.find(([began, last]) => from <= began && last <= to && from < to);
      return known?.[0] < known?.[1] ? known : (known || to - from > limit) && [from, to];
    };
    const runs = [];
    this.stretches.forEach((stretch, index) => {
      if (!index || gapIn(this.stretches[index - 1].to, stretch.from)) runs.push([]);
      const gap = gapIn(stretch.from, stretch.to);
      runs.at(-1).push(gap ? { ...stretch, x: gap[0] } : stretch);
      if (gap) runs.push([{ ...stretch, x: gap[1] }]);
    });
    return runs;
  }

  tip(plot, left, top) {
    const { incident } = this.marks[nearest(this.places ?? [], left, top)] ?? {};
    if (incident) {
      const key = incident.key == null ? [] : [isolated(incident.key)];
      return [...key, incident.cause.text, placeText(incident.cause)].join("\n");
    }
    const places = this.stretches.map(({ x }) => [plot.valToPos(x, "x"), top]);
    const { x, low, high } = this.stretches[nearest(places, left, top)] ?? {};
    if (x == null) return false;
    const range = [...new Set([low, high])].map(figuresFor([low, high])).join(" to ");
    return `${range}\n${placeText(this.isTimed ? { time: x } : { events: x })}`;
  }

  choose(left, top) {
    const x = this.plot.posToVal(left, "x");
    const { incident } =
      this.marks[nearest(this.places, left, top, FINGER)] ??
      this.marks.find(({ span: [from, to] }) => from <= x && x <= to) ??
      {};
    if (incident) choose({ key: incident.key, incident: incident.id });
  }
}

class Timeline extends MarkChart {
  yAxis() {
    return leftAxis({ splits: () => [...KINDS.keys()], values: () => KINDS, size: 62 });
  }

  show(changes, xs, range, timed) {
    Object.assign(this, { changes, xs });
    this.showRanges([range, [-0.5, KINDS.length - 0.5]], timed);
  }

  paint(context, plot) {
    this.places = this.changes.map(({ kind }, index) => [
      plot.valToPos(this.xs[index], "x"),
      plot.valToPos(rowOf(kind), "y"),
    ]);
    Object.assign(context, { strokeStyle: theme.card, lineWidth: 1 });
    this.places.forEach(([x, y], index) => {
      context.fillStyle = clusterColour(this.changes[index].cluster);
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
