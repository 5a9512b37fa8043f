// Elements and figures. Text only ever becomes a text node, so users' text stays text.
"use strict";

const byId = (id) => document.getElementById(id);
const pageData = JSON.parse(byId("data").textContent);

/** `element("li.row", "text", child)`. Children that are false or null are left out. */
function element(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter((child) => child !== false && child != null));
  return made;
}

function withAttributes(made, attributes) {
  for (const [name, value] of Object.entries(attributes)) if (value) made.setAttribute(name, value);
  return made;
}

/** Users' text, which must not reorder what stands beside it if it runs from right to left. */
const own = (text) => element("bdi", text);
const isolated = (text) => `\u2068${text}\u2069`;

/** Parts with dots between them. Those that are false or null are left out. */
const dotted = (...parts) =>
  parts
    .filter(Boolean)
    .flatMap((part) => [" · ", part])
    .slice(1);

const tagOf = (node) =>
  node.nodeName + (node.getAttributeNames?.().map((name) => name + node.getAttribute(name)) ?? "");

function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (tagOf(old) !== tagOf(child)) old.replaceWith(child);
    else if (old.nodeType === Node.ELEMENT_NODE) update(old, [...child.childNodes]);
    else if (old.data !== child.data) old.data = child.data;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/** Changes only what differs, so that a live page keeps the focus, a click and a selection. */
function fill(parent, ...children) {
  keepingFocus(parent, () => update(parent, [...element("div", ...children).childNodes]));
}

/**
 * A long list, of which little changes at a time. `make` gives the element for each of `items`,
 * going by nothing else, and is called only for those that are new or have changed.
 */
function fillList(list, items, nameOf, make) {
  const before = list.shown ?? new Map();
  list.shown = new Map();
  keepingFocus(list, () => {
    for (const item of items) {
      const [name, text] = [nameOf(item), JSON.stringify(item)];
      let { node, text: old } = before.get(name) ?? {};
      if (text !== old) {
        const made = make(item);
        if (node && tagOf(node) === tagOf(made)) update(node, [...made.childNodes]);
        else node = made;
      }
      list.shown.set(name, { node, text });
    }
    const nodes = new Set([...list.shown.values()].map(({ node }) => node));
    for (const child of [...list.children]) if (!nodes.has(child)) child.remove();
    let next = list.firstChild;
    for (const node of nodes)
      if (node === next) next = next.nextSibling;
      else list.insertBefore(node, next);
  });
}

function keepingFocus(parent, change) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const text = focused && focused.textContent;
  change();
  if (!focused || (focused === document.activeElement && focused.textContent === text)) return;
  // Its item has moved along the list.
  const others = [...parent.querySelectorAll(focused.localName)];
  const same =
    others.find((other) => other.textContent === text) ??
    others.find(({ href }) => href && href === focused.href);
  same?.focus({ preventScroll: true });
}

function fillTable(table, headers, rows) {
  const cells = headers.map((header) =>
    header.localName === "th" ? header : element("th", header),
  );
  fill(table, element("thead", element("tr", ...cells)), element("tbody", ...rows));
}

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** The column that a table is sorted by. Those that are `ascending` begin with their least. */
class Order {
  constructor(column, ascending) {
    this.ascending = ascending;
    this.choose(column);
  }

  choose(column) {
    this.sign = column === this.column ? -this.sign : this.ascending.includes(column) ? 1 : -1;
    this.column = column;
  }

  sorted(rows) {
    const compare = (a, b) => (typeof a === "string" ? byName(a, b) : (a ?? 0) - (b ?? 0));
    return rows.toSorted((a, b) => this.sign * compare(a[this.column], b[this.column]));
  }

  /** From pairs of a title and a column. */
  headers(columns) {
    return columns.map(([title, value]) =>
      withAttributes(element("th", withAttributes(element("button", title), { value })), {
        "aria-sort": value === this.column && (this.sign > 0 ? "ascending" : "descending"),
      }),
    );
  }
}

/** A list of names and values. Pairs that are false are left out. */
const facts = (...pairs) =>
  element(
    "dl.facts",
    ...pairs
      .filter(Boolean)
      .flatMap(([name, ...value]) => [element("dt", name), element("dd", ...value)]),
  );

const tableRow = (...cells) => element("tr", ...cells.map((cell) => element("td", cell)));

const numberFormat = (options) => new Intl.NumberFormat("en", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const percent = numberFormat({ style: "percent", maximumSignificantDigits: 2 });
const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 4 });
const significant = numberFormat({ maximumSignificantDigits: 4 });
const precise = numberFormat({ maximumSignificantDigits: 10 });
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function figure(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return value.toExponential(2);
  return size >= 1e7 ? compact(value) : size >= 1000 ? whole(value) : significant(value);
}

/** A format like `figure`, with more digits if it takes them to tell these values apart. */
function figuresFor(values) {
  const different = [...new Set(values.filter(Number.isFinite))];
  let format = figure;
  for (let digits = 5; digits <= 17; digits++) {
    if (new Set(different.map(format)).size === different.length) break;
    format = numberFormat({ maximumSignificantDigits: digits });
  }
  return (value) => (Number.isFinite(value) ? format(value) : "–");
}

/** What a list that may be cut says of itself. */
const listed = (shown, total, which) =>
  shown < total
    ? `${which} ${whole(shown)} of ${whole(total)}`
    : total
      ? `all ${whole(total)}`
      : "";

/** JSON laid out on lines. It is never parsed, which would round a long number. */
function indented(json) {
  let depth = 0;
  const newLine = (step) => `\n${"  ".repeat((depth = Math.max(depth + step, 0)))}`;
  return json.replace(/"(?:\\.|[^"\\])*"?|\[[^[\]{}"]*\]|\{\}|….*|[[\]{},:]/g, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    return token === "," ? token + newLine(0) : token === ":" ? ": " : token;
  });
}

/** Labels for an axis: short, unless that would make two of them equal. */
function tickLabels(ticks) {
  const size = Math.max(...ticks.map(Math.abs));
  const labels = ticks.map(size >= 1e4 && size < 1e15 ? compact : figure);
  return new Set(labels).size === labels.length ? labels : ticks.map(figuresFor(ticks));
}

/** A window or half-life: a count of events, or seconds as in "3600s". */
function spanText(span) {
  if (typeof span === "number") return counted(span, "event");
  const seconds = parseFloat(span);
  const units = Object.entries({ day: 86400, hour: 3600, minute: 60, second: 1 });
  const [unit, length] = units.find(([, length]) => seconds % length === 0) ?? [];
  return unit ? counted(seconds / length, unit) : span;
}

function fullClock(seconds) {
  const date = new Date(seconds * 1000);
  return isNaN(date) ? figure(seconds) : date.toISOString().slice(0, -5).replace("T", " ");
}

// Times that came without a year are counted from 1970.
const clock = (seconds) => fullClock(seconds).replace(/^19(69|7[0-2])-/, "");

// A record is named by its position, as in the outputs. A count of events never names one.
const positionText = (position) =>
  `record ${typeof position === "number" ? whole(position) : position}`;

function placeText({ time, position, events }) {
  if (time != null) return clock(time);
  return position != null ? positionText(position) : `after ${counted(events, "event")}`;
}
