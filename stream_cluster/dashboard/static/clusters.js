// Clusters: their table, their changes, and the chosen one in full.

function changeText({ kind, cluster, others }) {
  const what = {
    born: "was born",
    died: "died",
    moved: "moved",
    widened: "widened",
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

const centreFormats = ({ coordinates, clusters }) =>
  coordinates.map((name, index) => figuresFor(clusters.map(({ center }) => center[index])));

function showClusters(view, chosen) {
  const { key, clusters, cluster_count, coordinates, coordinate_count, held } = view;
  const formats = centreFormats(view);
  const hasSse = view.report.sse != null;
  const rows = clusters.map(({ id, size, radius, sse, center, description }) => {
    const row = tableRow(
      link({ key, cluster: id }, dot(id), String(id)),
      element("span.description", description ?? ""),
      figure(size),
      percent(size / held),
      ...(hasSse ? [figure(radius), figure(sse)] : []),
      ...center.map((value, index) => formats[index](value)),
    );
    return withAttributes(row, { "data-cluster": String(id), class: id === chosen && "chosen" });
  });
  const headers = ["Cluster", "Description", "Size", "Share", ...(hasSse ? ["Radius", "SSE"] : [])];
  fillTable(byId("clusters"), [...headers, ...coordinates.map(own)], rows);
  const parts = dotted(
    listed(clusters.length, cluster_count, "the largest") || "none",
    coordinates.length < coordinate_count &&
      `${listed(coordinates.length, coordinate_count, "the first")} coordinates`,
  );
  fill(byId("clusters-note"), ...parts);
}

function changeItems({ key, is_traced }, changes) {
  const item = (change) =>
    element(
      "li",
      link({ key, cluster: change.cluster }, dot(change.cluster), changeText(change)),
      element("small", placeText(change)),
    );
  const none = is_traced ? "None so far" : "None were recorded.";
  return changes.length ? changes.map(item).reverse() : [emptyItem(none)];
}

/** A model that was not traced from its start has had changes that nobody counted. */
const changesNote = ({ is_traced }, shown, total, which) =>
  is_traced
    ? listed(shown, total, which)
    : shown
      ? `${which} ${shown}; earlier ones were not recorded`
      : "";

function showChanges(view) {
  byId("timeline").parentElement.hidden = !view.changes.length;
  fill(byId("changes"), ...changeItems(view, view.changes));
  for (const note of document.querySelectorAll(".changes-note"))
    note.textContent = changesNote(view, view.changes.length, view.change_count, "the latest");
}

function showCluster(id, view) {
  const card = byId("cluster");
  card.hidden = id == null;
  if (id == null) return;
  const cluster = view.clusters.find((one) => one.id === id);
  const recent = view.changes.filter((one) => one.cluster === id || one.others.includes(id));
  const { changes, count } = cluster?.life ?? { changes: recent };
  const formats = centreFormats(view);
  const isCut = view.clusters.length < view.cluster_count;
  const about = cluster
    ? facts(
        ["Description", cluster.description || "–"],
        [
          "Size",
          `${counted(cluster.size, "event")}, ${percent(cluster.size / view.held)} of those held`,
        ],
        ...(cluster.first_seen == null
          ? []
          : [
              ["First seen", placeText({ time: cluster.first_seen })],
              ["Last seen", placeText({ time: cluster.last_seen })],
            ]),
        ...cluster.examples.map((text, index) => [`Example ${index + 1}`, own(text)]),
        ...(cluster.radius == null ? [] : [["Radius", figure(cluster.radius)]]),
        ...view.coordinates.map((name, index) => [
          own(name),
          formats[index](cluster.center[index]),
        ]),
      )
    : element(
        "p",
        isCut
          ? `It is not among the ${view.clusters.length} largest.`
          : "There is no such cluster now.",
      );
  const note = cluster
    ? changesNote(view, changes.length, count, "the first and latest")
    : `those among the model's latest ${whole(view.changes.length)}`;
  const life = [
    element("p.note", ...dotted("Its changes", note)),
    element("ol.changes.scroll", ...changeItems(view, changes)),
  ];
  const sides = element("div.sides", about, element("div", ...life));
  fill(card, chosenHeading(view.key, dot(id), `Cluster ${id}`), sides);
}
