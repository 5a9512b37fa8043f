// The dashboard. A report has its views in the page; the live page gets them from /events.

const WARM_UP = 500;
// The rows of panels, for each subject of a run: for one model, and for the overview of all keys.
const LAYOUTS = {
  incidents: [
    "incidents readings counts / incident / texts / scatter anomalies",
    "incidents keys / incident / readings counts / texts / anomalies",
  ],
  clusters: [
    "clusters scatter / profiles cluster / sse error / changes anomalies / readings incidents / incident",
    "keys incidents / incident / readings anomalies",
  ],
  texts: ["incident / counts / texts", "incident / keys anomalies"],
};

// `asked` is the key that the latest frame answers, whether or not it has a view.
const current = { overview: pageData?.overview, views: pageData?.views ?? [], asked: undefined };
const axisPickers = [byId("x-axis"), byId("y-axis")];
let curve = [];
let pickedReading = null;
let charted = null; // the feature to ask for, unless it is the first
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

const panel = (name) => byId(`${name}-card`) ?? byId(name);

/** Returns the names of the panels that are now on the page. */
function arrange(layout) {
  const rows = layout.split(" / ").map((row) => row.split(" "));
  if (hasChanged("layout", layout)) {
    byId("spare").append(...byId("panels").querySelectorAll("section"));
    byId("panels").replaceChildren(...rows.map((row) => element("div", ...row.map(panel))));
  }
  return rows.flat();
}

/** That of the chosen incident, or else of the worst one that is about a number. */
function blamedFeature(incidents, chosen) {
  const isNumber = ({ value, cause, pattern }) =>
    !pattern && (typeof value === "number" || cause === "empty");
  const blamed = ({ cause, news }) =>
    [...news, cause].flatMap(({ features }) => features.slice(0, 1)).find(isNumber)?.name;
  const incident = incidents.find(({ id }) => id === chosen);
  return (incident && blamed(incident)) ?? incidents.map(blamed).find(Boolean);
}

function showReadings({ view, incidents, incident, overview }) {
  const readings = view?.readings ?? { places: [[], []], times: [[], []], features: [], events: 0 };
  const ranges = new Map(readings.features);
  const blamed = blamedFeature(incidents, incident);
  charted = null;
  if (overview.subject === "clusters" && !incidents.length) return false;
  // No other feature may stand in for that of the chosen incident.
  const isNeeded = ranges.has(blamed) || (incident != null && ranges.size > 0);
  const name = view && (pickedReading ?? (isNeeded && blamed ? blamed : [...ranges.keys()][0]));
  if (view ? name == null : incidents.filter(({ score }) => score).length < 2) return false;
  charted = view && name !== [...ranges.keys()][0] ? name : null;
  const names = [...ranges.keys()].filter((one) => feed?.isRunning || ranges.get(one));
  const choices = view ? [...new Set([...names, name])] : [];
  offer(
    byId("reading"),
    choices.map((one) => [one, one]),
  );
  Object.assign(byId("reading"), { value: name, hidden: choices.length < 2 });
  const now = incidents.some(({ silent_since }) => silent_since != null) ? overview.time : null;
  const feature = [name, ranges.get(name) ?? [[], []]];
  const content = [view?.key, readings, feature, incidents, incident, now];
  if (hasChanged(readingsChart, ...content)) readingsChart.show(...content);
  byId("silence").hidden = incidents.every(({ cause }) => cause.features.length);
  byId("range").hidden = byId("expected").hidden = !view;
  const title = view ? own(name) : "Each incident's highest score";
  fill(byId("readings-title"), title, " over the whole run");
  const [kept, all] = [ranges.has(name) ? readings.events : 0, view?.report.events];
  const parts = dotted(
    kept < all && `readings are kept for ${whole(kept)} of ${counted(all, "event")}`,
    readingsChart.isTimed ? "by event time, UTC" : "by events",
  );
  fill(byId("readings-note"), ...parts);
}

function showScatter({ view, overview }) {
  const { axes, map, columns, labels, entities, total, are_directions } = view.points;
  const projected =
    "first" in columns
      ? [
          ["Projection 1", "first"],
          ["Projection 2", "second"],
        ]
      : [];
  const choices = [
    ...projected,
    ...axes.map((axis) => axis.slice(0, 2)),
    ["Order of arrival", "order"],
  ];
  const usual =
    map ?? (choices.length > 2 ? choices.map(([, value]) => value) : ["order", axes[0]?.[1]]);
  const has_clusters = overview.subject === "clusters";
  // With no clusters to see, one feature against the order of arrival is the chart of readings.
  const areRead = (values) => values.some((value) => value != null);
  const isFlat = Object.values(columns).filter(areRead).length < 2;
  if (choices.length < 2 || (isFlat && !(has_clusters && view.clusters.length))) return false;
  for (const mark of document.querySelectorAll(".of-clusters")) mark.hidden = !has_clusters;
  // Two features are all there is to know of the clusters, so their picture gets the room.
  panel("scatter").classList.toggle("wider", has_clusters && axes.length === 2);
  axisPickers.forEach((picker, side) => {
    if (offer(picker, choices)) picker.value = usual[side];
  });
  const sides = axisPickers.map(({ value, selectedOptions }) => ({
    column: value,
    name: selectedOptions[0].text,
  }));
  const hasColumns = sides.every(({ column }) => column === "order" || column in columns);
  if (hasColumns && hasChanged(scatter, view.key, view.points, view.clusters, sides))
    scatter.show({ ...view, has_clusters }, ...sides);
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

function showCurves({ view }) {
  ({ curve } = view);
  const inOrder = curve.every(
    ({ time }, index) => time != null && !(time < curve[index - 1]?.time),
  );
  // The clock never goes back, so only the readings show an input that is not in order of time.
  const areTimesSound = !view.readings?.events || isTimed(view.readings, []);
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
  byId("curve-note").textContent = timed ? "by event time, UTC" : "by events";
  return curve.length > 1 && view.report.sse != null;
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

// Each draws its panel, and returns false if that would have nothing to say.
const PANELS = {
  keys: ({ overview }) => showKeys(overview, byId("search").value),
  incidents: showIncidents,
  readings: showReadings,
  incident: showIncident,
  counts: showCounts,
  texts: showTexts,
  clusters: showClusters,
  scatter: showScatter,
  profiles: showProfiles,
  cluster: showCluster,
  sse: showCurves,
  error: () => !panel("sse").hidden,
  changes: showChanges,
  anomalies: ({ overview, view }) => showAnomalies(overview, view),
};

function show() {
  const { overview } = current;
  const [key, view, { incident, cluster }] = [chosenKey(), chosenView(), route()];
  if (!overview) return fill(byId("waiting"), whyEmpty());
  showHeading(overview, view, key);
  const incidents = overview.incidents.filter((one) => key == null || one.key === key);
  const isKnown = incidents.some(({ id }) => id === incident);
  const isMissing = !view && (key != null || !overview.is_keyed);
  byId("waiting").hidden = !isMissing;
  byId("dashboard").hidden = isMissing && !isKnown;
  if (isMissing)
    fill(byId("waiting"), ...(key == null ? ["There are no events to show."] : whyMissing(key)));
  if (byId("dashboard").hidden) return;
  // An incident's card needs nothing of its key. On paper it has a page to itself, with its chart.
  const isAlone = isMissing || (isKnown && isPrinting());
  const chart = view && overview.subject !== "texts" ? " / readings / counts" : "";
  const layout = isAlone ? `incident${chart}` : LAYOUTS[overview.subject][view ? 0 : 1];
  byId("figures").hidden = isAlone;
  showPace();
  const texts = view?.texts ?? overview.texts;
  const shown = { overview, view, key, incidents, incident, cluster, texts };
  for (const name of arrange(layout)) panel(name).hidden = PANELS[name](shown) === false;
  fitIncident(isAlone && isPrinting());
  if (awaited?.incident != null) byId("incident").scrollIntoView({ block: "nearest" });
  else if (awaited?.cluster != null)
    panel(texts ? "counts" : "cluster").scrollIntoView({ block: "nearest" });
  awaited = null;
}

/** Shows what there is, and asks for whatever else that takes. */
function refresh() {
  show();
  const key = chosenKey();
  const query = new URLSearchParams({ view: axisPickers.map(({ value }) => value) });
  const isOfKeys = key == null && current.overview?.is_keyed;
  const [search, find] = [isOfKeys && byId("search").value, byId("text-search").value];
  for (const [name, value] of Object.entries({ chart: charted, search, find }))
    if (value) query.set(name, value);
  if (key != null) query.set("key", key);
  feed?.follow(query);
}

/** The last frame of a run has the `views` of several keys. */
function takeFrame({ overview, view, views = view ? [view] : [] }, query) {
  Object.assign(current, { overview, views, asked: query.get("key") });
  notePace(overview, chosenView());
  show();
  const isAnswer = chosenKey() === current.asked && charted === query.get("chart");
  if (view !== undefined && !isAnswer) refresh();
}

addEventListener("hashchange", () => {
  [awaited, pickedReading] = [route(), null];
  scatter.highlight(awaited.cluster);
  refresh();
});
for (const id of ["search", "text-search"]) byId(id).addEventListener("input", refresh);
addEventListener("paper", show);
byId("axes").addEventListener("change", refresh);
byId("order").addEventListener("change", show);
byId("reading").addEventListener("change", ({ target }) => {
  pickedReading = target.value;
  refresh();
});
byId("anomalies").addEventListener(
  "toggle",
  ({ target }) => {
    completeAnomaly(target, current.overview);
    showAnomalies(current.overview, chosenView());
  },
  true,
);
for (const [table, order] of Object.entries({ keys: keyOrder, texts: textOrder }))
  byId(table).addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    order.choose(target.value);
    show();
  });
byId("more-texts").addEventListener("click", () => {
  mostTexts *= 4;
  show();
});
// The whole of a row is a target for the link in it.
for (const table of ["keys", "clusters", "texts"].map(byId))
  table.addEventListener("click", ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed)
      target.closest("tr")?.querySelector("a")?.click();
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
