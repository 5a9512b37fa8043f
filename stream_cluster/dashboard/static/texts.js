// Patterns or topics: their list, and their counts over the whole run.

const SPARK = { bars: 48, width: 144, height: 26 };
const BARS_IN_A_CHART = 160;
const STRAY_SHARE = 0.01;
const textOrder = new Order("size", ["description"]);
let mostTexts = 100; // rows of the list

function textNouns({ subject, model: { kind } }) {
  if (subject === "incidents" || kind === "patterns")
    return { title: "Patterns", one: "Pattern", events: "Lines" };
  if (kind === "topics") return { title: "Topics", one: "Topic", events: "Texts" };
  return { title: "Clusters", one: "Cluster", events: "Events" };
}

/** The first and last start, without the few events whose times lie far from all the rest. */
function chartedSpan({ starts, counts }) {
  const few = STRAY_SHARE * counts.reduce((sum, count) => sum + count, 0);
  let [first, last] = [0, starts.length - 1];
  for (let at = 0, sum = counts[0]; sum <= few && at + 2 < last; sum += counts[++at])
    if (starts[at + 1] - starts[at] > 3 * (starts[last] - starts[at + 1])) first = at + 1;
  for (let at = last, sum = counts[at]; sum <= few && at - 2 > first; sum += counts[--at])
    if (starts[at] - starts[at - 1] > 3 * (starts[at - 1] - starts[first])) last = at - 1;
  return [starts[first], starts[last]];
}

/** Counts in bars of one length. They are a `row`'s, or else those of all events. */
function barsOf(texts, row, most) {
  const [start, last] = chartedSpan(texts);
  const length = texts.length * Math.ceil((1 + (last - start) / texts.length) / most);
  const bars = Array(1 + Math.floor((last - start) / length)).fill(0);
  const { counts = [], periods = [...counts.keys()] } = row ?? texts;
  periods.forEach((period, at) => {
    const bar = Math.floor((texts.starts[period] - start) / length);
    if (bar in bars) bars[bar] += counts[at];
  });
  return { start, length, bars };
}

function sparkline(texts, row) {
  const { bars } = barsOf(texts, row, SPARK.bars);
  const [top, step] = [Math.max(...bars), SPARK.width / bars.length];
  const bar = (count, at) => {
    const height = Math.max((SPARK.height * count) / top, 2).toFixed(1);
    const width = (0.8 * step).toFixed(1);
    return count ? `M${(at * step).toFixed(1)} ${SPARK.height}v-${height}h${width}v${height}z` : "";
  };
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.append(withAttributes(path, { d: bars.map(bar).join("") }));
  const viewBox = `0 0 ${SPARK.width} ${SPARK.height}`;
  return withAttributes(svg, { viewBox, class: "spark", preserveAspectRatio: "none" });
}

/** With each parameter of a template set apart. */
const templateText = (text) =>
  element("bdi", ...text.split(/(<\*>)/).map((part, at) => (at % 2 ? element("var", part) : part)));

const trendPills = ({ is_new, rise, level }) =>
  [
    is_new && element("span.pill.new", "new"),
    rise && element("span.pill.rising", `rising ×${figure(Number(rise.toPrecision(2)))}`),
    level && element("span.pill.bad", level),
  ].filter(Boolean);

function firstSeen({ first_seen, first }) {
  if (first_seen != null) return clock(first_seen);
  return first > 1 ? placeText({ events: first - 1 }) : first ? "at the start" : "–";
}

function showTexts({ texts, overview, key, cluster: chosen }) {
  if (!texts) return false;
  const { title, one } = textNouns(overview);
  const search = byId("text-search").value;
  const matches = (text) => text?.toLowerCase().includes(search.toLowerCase());
  const found = texts.rows
    .filter((row) => !search || [row.description, ...row.examples].some(matches))
    .map((row) => ({
      ...row,
      description: row.description ?? "",
      began: row.first_seen ?? row.first,
      trend: row.is_new ? 1e12 + row.size : row.rise,
    }));
  const [timed, hasCounts] = [overview.time != null, texts.starts.length > 1];
  const shown = textOrder.sorted(found).slice(0, mostTexts);
  const rows = shown.map((row) => {
    const name = link(
      { key, cluster: row.id },
      templateText(row.description || `${one} ${row.id}`),
    );
    const made = tableRow(
      element("div", name, ...exampleLines(row, one === "Pattern" ? 1 : 2)),
      whole(row.size),
      element("div", hasCounts && sparkline(texts, row), ...trendPills(row)),
      firstSeen(row),
      ...(timed ? [row.last_seen == null ? "–" : clock(row.last_seen)] : []),
    );
    return withAttributes(made, { class: row.id === chosen && "chosen" });
  });
  const columns = { [one]: "description", Count: "size", Trend: "trend", "First seen": "began" };
  if (timed) columns["Last seen"] = "last_seen";
  fillTable(byId("texts"), textOrder.headers(Object.entries(columns)), rows);
  byId("texts").className = one.toLowerCase();
  byId("more-texts").hidden = shown.length === found.length;
  fill(byId("more-texts"), `… and ${whole(found.length - shown.length)} more`);
  fill(byId("texts-title"), title);
  const among = listed(texts.rows.length, texts.matches, "the largest, newest and most risen");
  const note =
    search === texts.search
      ? `${among || "none"}${search ? " matching" : ""}`
      : `${whole(found.length)} found in ${among}`;
  fill(byId("texts-note"), ...dotted(note, key != null && overview.texts && "of all keys"));
}

/** Bars, over a shaded `band`. */
class CountsChart extends MarkChart {
  show(counts, timed, band) {
    const { start, length, bars } = Object.assign(this, counts, { band });
    const ranges = [
      [start, start + length * bars.length],
      [0, 1.05 * Math.max(2, ...bars)],
    ];
    this.showRanges(ranges, timed);
  }

  yAxis() {
    const values = (plot, ticks) =>
      tickLabels(ticks).map((text, at) => (ticks[at] % 1 ? "" : text));
    return leftAxis({ space: 30, values });
  }

  paint(context, plot, width, height) {
    const step = width / this.bars.length;
    context.clip(new Path2D(`M0 0h${width}v${height}H0z`));
    context.fillStyle = faded(theme.alarm, 0.25);
    const [from, to] = (this.band ?? []).map((x) => plot.valToPos(x, "x"));
    if (this.band) context.fillRect(from - 1.5, 0, to - from + 3, height);
    context.fillStyle = theme.accent;
    this.bars.forEach((count, at) => {
      const top = Math.min(plot.valToPos(count, "y"), height - 1.5);
      if (count) context.fillRect(at * step, top, Math.max(0.85 * step, 1), height - top);
    });
  }

  tip(plot, left) {
    const at = Math.floor((plot.posToVal(left, "x") - this.start) / this.length);
    const x = this.start + at * this.length;
    const place = placeText(this.timed ? { time: x } : { events: x });
    return at in this.bars && `${whole(this.bars[at])}\n${place}`;
  }
}

const countsChart = new CountsChart(byId("counts"));

/** Of the chosen pattern or topic, or that of the chosen incident, or else of all events. */
function showCounts({ texts, overview, key, cluster, incident: id }) {
  if (!texts?.starts.length) return false;
  const incident = overview.incidents.find((one) => one.id === id);
  const template = incident?.cause.features[0]?.pattern;
  const row = texts.rows.find(
    (one) => one.id === cluster || (template && one.description === template),
  );
  // Where there are readings to chart, they come first.
  if (!row && cluster == null && byId("panels").querySelector("#readings-card:not([hidden])"))
    return false;
  const { one, events } = textNouns(overview);
  const timed = overview.time != null;
  const counts = barsOf(texts, row, BARS_IN_A_CHART);
  const band =
    incident && (timed ? [incident.began, incident.last] : [incident.start, incident.end]);
  if (hasChanged(countsChart, counts, timed, band)) countsChart.show(counts, timed, band);
  const each = spanText(timed ? `${counts.length}s` : counts.length).replace(/^1 /, "");
  const title = row
    ? templateText(row.description || `${one} ${row.id}`)
    : `All ${events.toLowerCase()}`;
  fill(
    byId("counts-heading"),
    element("h2", title),
    ...(row ? trendPills(row) : []),
    element("span.note", `in each ${each}${timed ? ", UTC" : ""}`),
    cluster != null && element("span.close", link({ key }, "Close")),
  );
  const about = row
    ? facts(
        [events, whole(row.size)],
        ["First seen", firstSeen(row), ...(row.key == null ? [] : [", by ", keyName(row.key)])],
        row.last_seen != null && ["Last seen", clock(row.last_seen)],
        row.examples.length && ["Examples", ...exampleLines({ examples: row.examples })],
      )
    : cluster != null && element("p", `${one} ${cluster} is not among those that are listed.`);
  fill(byId("text"), incident == null && about);
  byId("counts-card").classList.toggle("chosen-card", cluster != null);
  // Without times, each bar of the whole stream is as high as the next.
  return timed || row != null || cluster != null;
}
