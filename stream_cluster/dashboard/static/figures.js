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

function paceTile({ rate, learning, fraction, lag }) {
  const details = dotted(
    "records a second",
    learning && "learning",
    fraction != null && `${Math.floor(100 * fraction)}% read`,
    lag != null && `lag ${whole(lag)}`,
  );
  return ["Rate", rate == null ? "–" : whole(rate), details.join("")];
}

function lastEventTile(time, { terms }) {
  if (time == null) return ["Features", whole(terms.length), "in each event"];
  const [day, hour] = clock(time).split(" ");
  return ["Last event", day, hour && `${hour} UTC`];
}

function modelTiles({ report: { noise, sse, sse_units, drift }, cluster_count, held }) {
  const over = `over ${counted(held - noise, "event")}, in ${sse_units} units`;
  const tiles = [
    ["Clusters", whole(cluster_count), noise ? `${percent(noise / held)} noise` : "no noise"],
  ];
  if (sse != null)
    tiles.push(["SSE", figure(sse), drift ? `drifting · ${over}` : over, drift && "drifting"]);
  return tiles;
}

/** Those of a key's `view`, or without one the totals. `status` is that of a run that is going. */
function showFigures(overview, view, status) {
  const { events, anomalies, rejected, late, is_scored, time } = (view ?? overview).report;
  const ofKey = view?.key != null;
  const open = ofKey ? Number(view.report.is_open) : overview.open_count;
  const incidents = ofKey ? view.report.incidents : overview.incident_count;
  const isUnknown = !incidents && (!is_scored || overview.unrecorded >= overview.report.events);
  const tiles = [
    [
      "Events",
      whole(events),
      `${whole(rejected)} rejected${ofKey ? " in all" : ""} · ${whole(late)} late`,
    ],
    isUnknown
      ? ["Open incidents", "–", is_scored ? "none were recorded" : "in warm-up"]
      : [
          "Open incidents",
          whole(open),
          incidents ? `of ${whole(incidents)} in all` : "none so far",
          open && "alarming",
        ],
    is_scored
      ? ["Anomalies", whole(anomalies), `${percent(anomalies / (events || 1))} of events`]
      : ["Anomalies", "–", "nothing has been scored yet"],
    ...(view && overview.has_clusters ? modelTiles(view) : []),
    ...(view ? [] : [["Keys", whole(overview.key_count), "each has its own model"]]),
    status ? paceTile(status) : lastEventTile(time, overview),
  ];
  const tile = ([name, value, detail, warning]) =>
    element(
      warning ? `div.${warning}` : "div",
      element("dt", name),
      element("dd", value),
      element("dd.detail", detail),
    );
  fill(byId("figures"), ...tiles.map(tile));
}
