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

/** A bar, with its figure. The longest has the share `most`. */
function shareBar(share, most, colour) {
  const bar = element("i");
  Object.assign(bar.style, { width: `${(100 * share) / most}%`, background: colour });
  return element("span.share", element("span", bar), percent(share));
}

/** Those that say more than its description does. */
const exampleLines = ({ description, examples = [] }, most) =>
  examples
    .filter((text) => text !== description)
    .slice(0, most)
    .map((text) => element("small.example", own(text)));

function distanceUnit({ model, report, points }) {
  if (model.metric === "haversine") return "km";
  if (report.sse_units === "scaled") return "scaled";
  return points.map && points.axes.length === 2 ? "degrees" : null;
}

/** Where the examples are shown, the one that it quotes would come twice. */
const plainDescription = ({ description, examples }) =>
  (examples.length ? description?.replace(/: ".*"(?=; |$)/s, "") : description) ?? "";

function showClusters({ view, cluster: chosen }) {
  const { key, clusters, cluster_count, held, notes } = view;
  const hasRadius = clusters.some(({ radius }) => radius != null);
  const rows = clusters.map((cluster) => {
    const { id, size, radius } = cluster;
    const about = element("span.description", own(plainDescription(cluster)));
    const row = tableRow(
      link({ key, cluster: id }, dot(id), String(id)),
      element("div", about, ...exampleLines(cluster, 3)),
      size < 100 ? figure(Number(size.toPrecision(2))) : whole(size),
      shareBar(size / held, clusters[0].size / held, clusterColour(id)),
      ...(hasRadius ? [figure(radius)] : []),
    );
    return withAttributes(row, { "data-cluster": String(id), class: id === chosen && "chosen" });
  });
  const radius = ["Radius", distanceUnit(view)].filter(Boolean).join(", ");
  const headers = ["Cluster", "Description", "Size", "Share", ...(hasRadius ? [radius] : [])];
  fillTable(byId("clusters"), rows.length ? headers : [], rows);
  fill(
    byId("clusters-note"),
    listed(clusters.length, cluster_count, "the largest") || "none so far",
  );
  const isWordless = !view.points.axes.length && clusters.every(({ examples }) => !examples.length);
  const advice =
    isWordless && clusters.length ? ["--describe FIELD gives words and examples."] : [];
  fill(byId("caveats"), [...notes, ...advice].join(" "));
}

const changeItems = ({ key }, changes) =>
  changes
    .toReversed()
    .map((change) =>
      element(
        "li",
        link({ key, cluster: change.cluster }, dot(change.cluster), changeText(change)),
        element("small", placeText(change)),
      ),
    );

/** A model that was not traced from its start has had changes that nobody counted. */
const changesNote = ({ is_traced }, shown, total, which) =>
  is_traced
    ? listed(shown, total, which)
    : shown
      ? `${which} ${shown}; earlier ones were not recorded`
      : "";

function showChanges({ view }) {
  if (!view.changes.length) return false;
  if (!hasChanged("changes", view.key, view.changes, view.is_traced)) return;
  fill(byId("changes"), ...changeItems(view, view.changes));
  const note = changesNote(view, view.changes.length, view.change_count, "the latest");
  fill(byId("changes-note"), note);
}

/** The chosen cluster, or until there is one the largest. */
function showCluster({ view, cluster: chosen }) {
  const id = chosen ?? view.clusters[0]?.id;
  if (id == null) return false;
  const cluster = view.clusters.find((one) => one.id === id);
  const recent = view.changes.filter((one) => one.cluster === id || one.others.includes(id));
  const { changes, count } = cluster?.life ?? { changes: recent };
  const isCut = view.clusters.length < view.cluster_count;
  const unit = distanceUnit(view)?.replace("scaled", "in scaled units") ?? "";
  const about = cluster
    ? facts(
        cluster.description && ["Description", own(plainDescription(cluster))],
        ["Size", `${counted(cluster.size, "event")}, ${percent(cluster.size / view.held)}`],
        cluster.radius != null && ["Radius", `${figure(cluster.radius)} ${unit}`],
        cluster.sse != null && ["SSE", figure(cluster.sse)],
        cluster.examples.length && ["Examples", ...exampleLines(cluster)],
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
  const title = [dot(id), `Cluster ${id}`];
  fill(
    byId("cluster"),
    chosen == null
      ? element("div.heading", element("h2", ...title), element("span.note", "the largest"))
      : chosenHeading(view.key, ...title),
    element("div.sides", about, cluster && membersTable(view, view.clusters.indexOf(cluster))),
    changes.length > 0 && element("p.note", ...dotted("Its changes", note)),
    changes.length > 0 && element("ol.changes.scroll", ...changeItems(view, changes)),
  );
  byId("cluster").classList.toggle("chosen-card", chosen != null);
}
