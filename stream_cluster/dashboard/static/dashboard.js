// The dashboard. A report has its views in the page; the live page gets them from /events.

const WARM_UP = 500;
const NO_READINGS = { places: [[], []], times: [[], []], features: [[null, [[], []]]] };

// `asked` is the key that the latest frame answers, whether or not it has a view.
const current = { overview: pageData?.overview, views: pageData?.views ?? [], asked: undefined };
const axisPickers = [byId("x-axis"), byId("y-axis")];
let curve = [];
let pickedReading = null;
let awaited = route(); // a choice whose card is to be brought into sight

const describeMoment = (name) => (x, y, index) =>
  `${name} ${figure(y)}\n${placeText(curve[index])}`;
const readingsChart = new ReadingsChart(byId("readings"));
const scatter = new Scatter(byId("scatter"));
const sseChart = new LineChart(byId("sse"), "accent", describeMoment("SSE"));
const errorChart = new LineChart(byId("error"), "second", describeMoment("Recent error"));
const timeline = new Timeline(byId("timeline"));
const feed = pageData
  ? null
  : new Feed(takeFrame, (isNews) => (isNews || !current.overview ? show() : showPace()));

/** An incident's link need not name its key. */
function chosenKey() {
  const { key, incident } = route();
  return key ?? current.overview?.incidents.find(({ id }) => id === incident)?.key ?? null;
}

const chosenView = () => current.views.find(({ key }) => key === chosenKey());

const lastShown = new Map();

/** Whether `content` differs from what this part of the page was last given. */
function hasChanged(part, ...content) {
  const [before, now] = [lastShown.get(part), JSON.stringify(content)];
  lastShown.set(part, now);
  return now !== before;
}

/** Returns whether the choices have changed. */
function offer(picker, choices) {
  if (!hasChanged(picker, choices)) return false;
  picker.replaceChildren(...choices.map(([name, value]) => new Option(name, value)));
  return true;
}

function showReadings(incidents, view, chosen) {
  const readings = view?.readings ?? NO_READINGS;
  const { features, events, feature_count } = readings;
  const names = features.map(([name]) => name);
  const blamed = (incidents.find(({ id }) => id === chosen) ?? incidents[0])?.cause.features[0];
  const index = Math.max(names.indexOf(pickedReading ?? blamed?.name), 0);
  offer(
    byId("reading"),
    names.map((name) => [name, name]),
  );
  Object.assign(byId("reading"), { selectedIndex: index, hidden: names.length < 2 });
  const charted = [view?.key, readings, features[index], incidents, chosen];
  if (hasChanged(readingsChart, ...charted)) readingsChart.show(...charted);
  byId("silence").hidden = incidents.every(({ cause }) => cause.features.length);
  const title = view ? (names[index] ?? "Score") : "Each incident's highest score";
  fill(byId("readings-title"), own(title), " over the whole run");
  const parts = dotted(
    view &&
      events < view.report.events &&
      `readings are kept for ${whole(events)} of ${counted(view.report.events, "event")}`,
    names.length < feature_count && `${listed(names.length, feature_count, "the first")} features`,
    readingsChart.isTimed ? "by event time, UTC" : "by events",
  );
  fill(byId("readings-note"), ...parts);
}

function showScatter(view) {
  const { axes, map, columns, labels, entities, total, are_directions } = view.points;
  const projected =
    "first" in columns
      ? [
          ["Projection 1", "first"],
          ["Projection 2", "second"],
        ]
      : [];
  const choices = [...projected, ...axes, ["Order of arrival", "order"]];
  const usual =
    map ?? (choices.length > 2 ? choices.map(([, value]) => value) : ["order", axes[0]?.[1]]);
  byId("scatter-card").hidden = choices.length < 2;
  if (choices.length < 2) return;
  axisPickers.forEach((picker, side) => {
    if (offer(picker, choices)) picker.value = usual[side];
  });
  const sides = axisPickers.map(({ value, selectedOptions }) => ({
    column: value,
    name: selectedOptions[0].text,
  }));
  const hasColumns = sides.every(({ column }) => column === "order" || column in columns);
  if (hasColumns && hasChanged(scatter, view.key, view.points, view.clusters, sides))
    scatter.show({ ...view, has_clusters: current.overview.has_clusters }, ...sides);
  const nouns = entities ? ["entity", "entities"] : ["event", "events"];
  byId("scatter-title").textContent = entities ? "Current positions" : "Recent events";
  const parts = dotted(
    labels.length
      ? `${listed(labels.length, total, "the latest")} ${nouns[Number(total !== 1)]}`
      : "centres only: no events were kept",
    are_directions && `scaled to length 1, as ${view.model.metric} sees them`,
    scatter.isMap && "coastline: Natural Earth",
  );
  fill(byId("shown"), ...parts);
}

function showCurves(view) {
  ({ curve } = view);
  const inOrder = curve.every(
    ({ time }, index) => time != null && !(time < curve[index - 1]?.time),
  );
  // The clock never goes back, so only the readings show an input that is not in order of time.
  const areTimesSound = !view.readings.events || readingsChart.isTimed;
  const timed = inOrder && areTimesSound && curve.at(-1).time > curve[0].time;
  const place = (item) => (timed ? item.time : item.events);
  const xs = curve.map(place);
  const range = extent(xs.concat(view.changes.map(place)));
  const bands = curve.flatMap(({ drift }, index) =>
    drift ? [[xs[Math.max(index - 1, 0)], xs[index]]] : [],
  );
  const column = (name, moments = curve) => moments.map((moment) => moment[name]);
  sseChart.show(xs, column("sse"), { timed, range, bands });
  // The errors of the first few events, before there were clusters, would flatten all the rest.
  const settled = curve.filter(
    ({ events }) => events > Math.min(WARM_UP, curve.at(-1).events / 10),
  );
  const top = 1.15 * Math.max(0, ...column("recent_mse", settled)) || null;
  errorChart.show(xs, column("recent_mse"), { timed, range, bands, top });
  timeline.show(view.changes, view.changes.map(place), range, timed);
  byId("curve-note").textContent =
    curve.length < 2 ? "no curve was recorded" : timed ? "by event time, UTC" : "by events";
}

/** Why a key's figures are not there. */
function whyMissing(key) {
  const { keys, key_count, is_keyed } = current.overview;
  const name = keyName(key);
  if (pageData && is_keyed && keys.length < key_count)
    return [
      `This report holds ${listed(keys.length, key_count, "the worst")} keys, and not `,
      name,
      ".",
    ];
  if (pageData || current.asked === key) return ["No event has the key ", name, "."];
  if (feed.isRunning) return ["Loading ", name, "…"];
  return [
    "The run is not there to give the figures of ",
    name,
    ". With --state, inspect --html has them.",
  ];
}

function whyEmpty() {
  if (feed.status?.learning)
    return "The first pass is learning the input. Verdicts come with the second.";
  return feed.isRunning ? "Waiting for the first events…" : "No events have been shown.";
}

function showPace() {
  if (!byId("dashboard").hidden) showFigures(current.overview, chosenView(), feed?.status);
}

function show() {
  const { overview } = current;
  const [key, view, { incident, cluster }] = [chosenKey(), chosenView(), route()];
  if (!overview) return fill(byId("waiting"), whyEmpty());
  showHeading(overview, view, key);
  const isMissing = !view && (key != null || !overview.is_keyed);
  byId("waiting").hidden = !isMissing;
  byId("dashboard").hidden = isMissing;
  if (isMissing)
    return fill(
      byId("waiting"),
      ...(key == null ? ["There are no events to show."] : whyMissing(key)),
    );
  byId("dashboard").classList.toggle("overview", !view);
  byId("dashboard").classList.toggle("no-clusters", !overview.has_clusters);
  byId("dashboard").classList.toggle("no-sse", view?.report.sse == null);
  const incidents = overview.incidents.filter((one) => key == null || one.key === key);
  showPace();
  showIncidents(incidents, overview, view, incident);
  showIncident(incident, overview, key);
  showReadings(incidents, view, incident);
  showAnomalies(overview, view);
  if (view && overview.has_clusters) {
    showClusters(view, cluster);
    showCluster(cluster, view);
    if (hasChanged("changes", key, view.changes, view.is_traced)) showChanges(view);
    showCurves(view);
  }
  if (view) showScatter(view);
  else showKeys(overview, byId("search").value);
  for (const name of ["incident", "cluster"])
    if (awaited?.[name] != null) byId(name).scrollIntoView({ block: "nearest" });
  awaited = null;
}

function refresh() {
  const key = chosenKey();
  const query = new URLSearchParams({ view: axisPickers.map(({ value }) => value) });
  if (key != null) query.set("key", key);
  else if (byId("search").value) query.set("search", byId("search").value);
  feed?.follow(query);
  show();
}

function takeFrame({ overview, view }, query) {
  Object.assign(current, { overview, views: view ? [view] : [], asked: query.get("key") });
  if (chosenKey() === current.asked) show();
  else refresh();
}

addEventListener("hashchange", () => {
  [awaited, pickedReading] = [route(), null];
  scatter.highlight(awaited.cluster);
  refresh();
});
byId("search").addEventListener("input", refresh);
byId("axes").addEventListener("change", refresh);
byId("order").addEventListener("change", show);
byId("reading").addEventListener("change", ({ target }) => {
  pickedReading = target.value;
  show();
});
byId("anomalies").addEventListener(
  "toggle",
  ({ target }) => {
    completeAnomaly(target, current.overview);
    showAnomalies(current.overview, chosenView());
  },
  true,
);
byId("keys").addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  sortKeysBy(target.value);
  show();
});
// The whole of a row is a target for the link in it.
for (const table of [byId("keys"), byId("clusters")])
  table.addEventListener("click", ({ target }) => {
    if (!target.closest("a")) target.closest("tr")?.querySelector("a")?.click();
  });
byId("clusters").addEventListener("pointerover", ({ target }) => {
  const id = target.closest("tr")?.dataset.cluster;
  scatter.highlight(id == null ? route().cluster : Number(id));
});
byId("clusters").addEventListener("pointerleave", () => scatter.highlight(route().cluster));

if (pageData)
  byId("connection").textContent =
    `Snapshot${pageData.name ? ` of ${isolated(pageData.name)}` : ""}`;
scatter.highlight(route().cluster);
refresh();
