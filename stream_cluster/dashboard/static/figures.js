// The heading and the row of figures.

function modelText({ kind, n_clusters, eps, min_samples, sensitivity, metric, half_life, window }) {
  const names = { kmeans: "k-means", dbscan: "DBSCAN", hdbscan: "HDBSCAN", detector: "watch" };
  const radius =
    typeof eps === "number" ? figure(eps) + (metric === "haversine" ? " km" : "") : eps;
  return [
    names[kind] ?? kind,
    n_clusters && `k ${n_clusters}`,
    radius && `eps ${radius}`,
    min_samples && `min samples ${min_samples}`,
    sensitivity && `sensitivity ${sensitivity}`,
    half_life && `half-life ${spanText(half_life)}`,
    window && `window ${spanText(window)}`,
    metric !== "euclidean" && metric,
  ];
}

function showHeading(overview, view, key) {
  const source = overview.source ?? pageData?.name;
  const alarm = overview.open_count ? `(${whole(overview.open_count)}) ` : "";
  document.title = `${alarm}${source ?? ""} · stream-cluster`;
  const parts = dotted(source && element("b", own(source)), ...modelText((view ?? overview).model));
  fill(byId("model"), ...parts);
  byId("trail").hidden = key == null;
  const all = overview.is_keyed ? `All ${counted(overview.key_count, "key")}` : "The whole stream";
  if (key != null) fill(byId("trail"), link({}, all), " › ", element("h2", keyName(key)));
}

const FRAMES_IN_RATE = 8;
let paces = []; // at the latest frames of one key: its events, and all records

function notePace({ report: { records } }, view) {
  const earlier = paces.filter((one) => one.key === view?.key && one.records < records);
  paces = [...earlier, { key: view?.key, events: view?.report.events, records }];
  paces = paces.slice(-FRAMES_IN_RATE);
}

/** The stream's, or a key's share of that. */
function paceTile({ rate, learning, fraction, lag }, key) {
  if (key != null) {
    const [first, last] = [paces[0], paces.at(-1)];
    const share =
      last?.key === key && (last.events - first.events) / (last.records - first.records);
    const own = rate === 0 ? 0 : rate == null || share === false ? NaN : rate * share;
    const text = isNaN(own) ? "–" : own < 10 ? figure(Number(own.toPrecision(2))) : whole(own);
    return ["Rate", text, "events a second, of this key"];
  }
  const details = dotted(
    "records a second",
    learning && "learning",
    fraction != null && `${Math.floor(100 * fraction)}% read`,
    lag != null && `lag ${whole(lag)}`,
  );
  return ["Rate", rate == null ? "–" : whole(rate), details.join("")];
}

function lastEventTile(time) {
  const [day, hour] = clock(time).split(" ");
  return ["Last event", day, hour && `${hour} UTC`];
}

function clusterTiles({ report: { noise, sse, sse_units, drift }, cluster_count, held, model }) {
  const units = model.metric === "haversine" ? "km²" : `${sse_units} units`;
  const over = `in ${units}, over ${counted(held - noise, "event")}`;
  return [
    ["Clusters", whole(cluster_count), noise ? `${percent(noise / held)} noise` : ""],
    sse != null && ["SSE", figure(sse), drift ? `drifting · ${over}` : over, drift && "drifting"],
  ];
}

const textTiles = ({ total, new: born, rising }, overview) => [
  [textNouns(overview).title, whole(total), ""],
  ["New", whole(born), "in the last fifth of the run"],
  ["Rising", whole(rising), "twice as common as before"],
];

function incidentTile(overview, view) {
  const ofKey = view?.key != null;
  const open = ofKey ? Number(view.report.is_open) : overview.open_count;
  const incidents = ofKey ? view.report.incidents : overview.incident_count;
  const { is_scored } = (view ?? overview).report;
  if (!incidents && (!is_scored || overview.unrecorded >= overview.report.events))
    return ["Open incidents", "–", is_scored ? "none were recorded" : "in warm-up"];
  const all = incidents ? `of ${whole(incidents)} in all` : "none so far";
  return ["Open incidents", whole(open), all, open && "alarming"];
}

/** Those of a key's `view`, or without one the totals. `status` is that of a run that is going. */
function showFigures(overview, view, status) {
  const { events, anomalies, rejected, late, is_scored, time } = (view ?? overview).report;
  const { subject, texts } = overview;
  const unused = dotted(
    rejected && `${whole(rejected)} rejected${view?.key != null ? " in all" : ""}`,
    late && `${whole(late)} late`,
  );
  const tiles = [
    subject === "incidents" && incidentTile(overview, view),
    ...(view && subject === "clusters" ? clusterTiles(view) : []),
    ...(view?.texts ? textTiles(view.texts, overview) : []),
    !view && ["Keys", whole(overview.key_count), "each has its own model"],
    ["Events", whole(events), unused.join("") || "none rejected"],
    texts && [
      "Patterns",
      whole(texts.total),
      `${whole(texts.new)} new · ${whole(texts.rising)} rising`,
    ],
    !view?.texts &&
      (is_scored
        ? ["Anomalies", whole(anomalies), `${percent(anomalies / (events || 1))} of events`]
        : ["Anomalies", "–", "nothing has been scored yet"]),
    subject === "clusters" && !view && incidentTile(overview, view),
    time != null && (!status || view?.key != null) && lastEventTile(time),
    status && paceTile(status, view?.key),
  ];
  const tile = ([name, value, detail, warning]) =>
    element(
      warning ? `div.${warning}` : "div",
      element("dt", name),
      element("dd", value),
      element("dd.detail", detail),
    );
  fill(byId("figures"), ...tiles.filter(Boolean).map(tile));
}
