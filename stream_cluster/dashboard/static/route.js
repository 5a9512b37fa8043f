// What is chosen is in the address: #key=K, #incident=ID, #cluster=N. So each choice is a link.

function route() {
  const names = new URLSearchParams(location.hash.slice(1));
  const cluster = names.get("cluster");
  return {
    key: names.get("key"),
    incident: names.get("incident"),
    cluster: /^\d+$/.test(cluster) ? Number(cluster) : null,
  };
}

const address = (chosen) =>
  `#${new URLSearchParams(Object.entries(chosen).filter(([, value]) => value != null))}`;

const link = (chosen, ...children) =>
  withAttributes(element("a", ...children), { href: address(chosen) });

const choose = (chosen) => location.assign(address(chosen));

const keyName = (key) => (key.trim() ? own(key) : element("i", key ? "(blank)" : "(empty)"));

/** The heading of a card that shows a choice, with a link that takes it back. */
const chosenHeading = (key, ...title) =>
  element("div.heading", element("h2", ...title), element("span.close", link({ key }, "Close")));
