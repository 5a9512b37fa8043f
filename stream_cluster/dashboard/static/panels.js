// The parts of the dashboard that are text: figures, the cluster table and the two feeds.

const CHANGES_LISTED = 50;

const placeText = ({ time, events }) => (time == null ? `event ${whole(events)}` : clock(time));

function changeText({ kind, cluster, others }) {
  const what = {
    born: "was born",
    died: "died",
    moved: "moved",
    merged: `absorbed ${others.join(", ")}`,
    split: `split off ${others.join(", ")}`,
  };
  return `Cluster ${cluster} ${what[kind]}`;
}

function dot(cluster) {
  const made = element("span.dot");
  made.style.background = clusterColour(cluster);
  return made;
}

function modelText({ kind, n_clusters, eps, min_samples, metric, half_life, window }) {
  const parts =
    kind === "kmeans"
      ? ["k-means", `k ${n_clusters}`, half_life && `half-life ${spanText(half_life)}`]
      : [
          "DBSCAN",
          `eps ${figure(eps)}${metric === "haversine" ? " km" : ""}`,
          `min samples ${min_samples}`,
          window && `window ${spanText(window)}`,
        ];
  return [...parts, metric !== "euclidean" && metric].filter(Boolean).join(" · ");
}

/** The last tile: the run's pace on the live page, and where the stream stood in a report. */
function paceTile(view, status) {
  if (!status) {
    const { time } = view.curve.at(-1);
    if (time == null) return ["Features", whole(view.features.length), "in each event"];
    const [day, hour] = clock(time).split(" ");
    return ["Last event", day, `${hour} UTC`];
  }
  const details = [
    status.learning && "learning",
    status.fraction != null && `${Math.floor(100 * status.fraction)}% read`,
    status.lag != null && `lag ${whole(status.lag)}`,
  ];
  return [
    "Rate",
    status.rate == null ? "–" : whole(status.rate),
    ["records a second", ...details].filter(Boolean).join(" · "),
  ];
}

function showFigures(view, status) {
  const { events, anomalies, rejected, late, noise, sse, sse_units, recent_mse, drift } = view.report;
  const tiles = [
    ["Events", whole(events), `${whole(rejected)} rejected · ${whole(late)} late`],
    [
      "Clusters",
      whole(view.cluster_count),
      noise ? `${percent(noise / view.held)} noise` : "no noise",
    ],
    ["Anomalies", whole(anomalies), `${percent(anomalies / (events || 1))} of events`],
    ["SSE", figure(sse), `over ${counted(view.held - noise, "event")}, in ${sse_units} units`],
    ["Recent error", figure(recent_mse), drift ? "drifting" : "mean squared, on arrival", drift],
    paceTile(view, status),
  ];
  byId("figures").replaceChildren(
    ...tiles.map(([name, value, detail, warns]) =>
      element(
        "div",
        element("dt", name),
        element("dd", value),
        element(`dd.detail${warns ? ".drifting" : ""}`, detail),
      ),
    ),
  );
}

function showClusters({ clusters, cluster_count, features, held }) {
  const rows = clusters.map(({ id, size, radius, sse, center, description }) => {
    const name = element("span", dot(id), String(id));
    const row = tableRow(
      name,
      figure(size),
      percent(size / held),
      figure(radius),
      figure(sse),
      ...center.map(figure),
      element("span.description", description ?? ""),
    );
    row.dataset.cluster = id;
    return row;
  });
  const coordinates = features.slice(0, clusters[0]?.center.length ?? 0);
  const headers = ["Cluster", "Size", "Share", "Radius", "SSE", ...coordinates, "Description"];
  fillTable(byId("clusters"), headers, rows);
  byId("clusters-note").textContent =
    cluster_count > clusters.length
      ? `the largest ${clusters.length} of ${whole(cluster_count)}`
      : "with their centres";
}

function anomalyItem(anomaly, keptNames, record) {
  const { position, time, key, score, threshold, nearest_cluster, features, kept } = anomaly;
  const [first, ...others] = features.filter(({ share }, rank) => rank === 0 || share >= 0.1);
  const shown = (value) => (typeof value === "string" ? value : figure(value));
  const reason = ({ name, value, expected }) =>
    element(
      "span",
      element("b", name),
      ` is ${value == null ? "unusual" : shown(value)}`,
      expected == null ? "" : `, expected ${shown(expected)}`,
    );
  const context = [
    key,
    time != null && clock(time),
    `record ${typeof position === "number" ? whole(position) : position}`,
    nearest_cluster >= 0 && `nearest cluster ${nearest_cluster}`,
  ];
  const badge = element("span.score", figure(score));
  badge.title = `The score. The threshold was ${figure(threshold)}.`;
  return element(
    "li",
    element("div.row", reason(first), badge),
    ...others.map((feature) => element("div", reason(feature))),
    element("small", keptNames.map((name, index) => `${name}: ${kept[index] ?? "–"}`).join(" · ")),
    record
      ? element(
          "details",
          element("summary", context.filter(Boolean).join(" · ")),
          element("pre", JSON.stringify(record, null, 2)),
        )
      : element("small", context.filter(Boolean).join(" · ")),
  );
}

function fillFeed(list, items, whenEmpty) {
  list.replaceChildren(...(items.length ? items.reverse() : [element("li.empty", whenEmpty)]));
}

function showAnomalies(anomalies, keptNames, records) {
  const items = anomalies.map((anomaly) =>
    anomalyItem(anomaly, keptNames, records.get(anomaly.position)),
  );
  fillFeed(byId("anomalies"), items, "None so far");
}

function showChanges(changes) {
  const items = changes
    .slice(-CHANGES_LISTED)
    .map((change) =>
      element("li", dot(change.cluster), changeText(change), element("small", placeText(change))),
    );
  fillFeed(byId("changes"), items, "None so far");
}
